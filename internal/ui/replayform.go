package ui

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/replay"
	"cdcrelay/route"
)

// replayForm is the replay page's fields as they were typed. Each has the name of its flag of `cdcrelay replay`.
type replayForm struct {
	From, To, Topics, Key, Into, Rate string
	AllowMissing, AllowChanged, Force bool
}

func (f *replayForm) texts() map[string]*string {
	return map[string]*string{"from": &f.From, "to": &f.To, "only-topic": &f.Topics, "only-key": &f.Key, "into": &f.Into, "rate": &f.Rate}
}

func (f *replayForm) boxes() map[string]*bool {
	return map[string]*bool{"allow-missing": &f.AllowMissing, "allow-changed": &f.AllowChanged, "force": &f.Force}
}

func replayFormOf(values url.Values) (f replayForm) {
	for name, text := range f.texts() {
		*text = values.Get(name)
	}
	for name, ticked := range f.boxes() {
		*ticked = values.Has(name)
	}
	return f
}

// Address is that of the form, filled in like this one.
func (f replayForm) Address() string {
	values := url.Values{}
	for name, text := range f.texts() {
		if *text != "" {
			values.Set(name, *text)
		}
	}
	for name, ticked := range f.boxes() {
		if *ticked {
			values.Set(name, "1")
		}
	}
	return "replay?" + values.Encode()
}

// OnlyTopic is the same form for one topic.
func (f replayForm) OnlyTopic(topic string) replayForm {
	f.Topics = topic
	return f
}

// Rest is the form that finishes a replay which stopped early.
func (f replayForm) Rest(stopped *replay.Result) replayForm {
	f.From, f.To = stopped.Resume, stopped.To
	return f
}

func (f replayForm) options() (options replay.Options, err error) {
	const boundFix = "write it like `16/B374D848`, `2026-03-14 09:00:00+01`, `2026-03-14`, `2h` or `earliest`"
	options = replay.Options{Into: strings.TrimSpace(f.Into), AllowMissing: f.AllowMissing, AllowChanged: f.AllowChanged, Force: f.Force, FromForm: true}
	if options.From, err = replay.ParseBound(f.From); err != nil {
		return options, problem.New(problem.Usage, "the start is %s", err).WithFix(boundFix)
	}
	if strings.TrimSpace(f.To) != "" {
		if options.To, err = replay.ParseBound(f.To); err != nil {
			return options, problem.New(problem.Usage, "the end is %s", err).WithFix(boundFix)
		}
	}
	if rate := strings.TrimSpace(f.Rate); rate != "" {
		if options.Rate, err = strconv.Atoi(rate); err != nil || options.Rate < 0 {
			return options, problem.New(problem.Usage, "the rate is not a whole number of events a second").WithFix("write it like `500`, or leave it empty")
		}
	}
	if f.Key != "" {
		options.Keys = []string{f.Key}
	}
	notTopic := func(name string) bool { return strings.Contains(name, "{") || route.CheckTopic(name) != nil }
	if strings.TrimSpace(f.Topics) != "" {
		options.Topics = strings.FieldsFunc(f.Topics, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(options.Topics) == 0 || slices.ContainsFunc(options.Topics, notTopic) {
			return options, problem.New(problem.Usage, "one of the topics is not a topic's name").WithFix("give whole names, with commas between them")
		}
	}
	if options.Into != "" && notTopic(options.Into) {
		return options, problem.New(problem.Usage, "the topic to send into is not a topic's name").WithFix("use only letters, digits, '.', '_' and '-'")
	}
	return options, nil
}
