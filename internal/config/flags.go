package config

import (
	"fmt"
	"io"

	"github.com/spf13/pflag"
)

// AddFlags declares a flag for each setting.
func AddFlags(flags *pflag.FlagSet) { addFlags(flags, settings) }

func addFlags(flags *pflag.FlagSet, settings []setting) {
	for _, setting := range settings {
		flag := flags.VarPF(&flagText{shape: setting.shape, text: setting.byDefault}, setting.name, "", setting.usage)
		if setting.shape == toggle {
			flag.NoOptDefVal = "true"
		}
	}
}

// PrintSettings writes every setting with its usage and default, group by group.
func PrintSettings(w io.Writer) {
	for _, group := range groups {
		flags := &pflag.FlagSet{SortFlags: false}
		addFlags(flags, group.settings)
		fmt.Fprintf(w, "\n%s:\n%s", group.title, flags.FlagUsages())
	}
}

// flagText is a flag's value that accepts any text. Load checks the text later, so that flags, variables
// and the file are checked alike, and because pflag's own errors would repeat the bad value.
type flagText struct {
	shape shape
	text  string
	isSet bool
}

func (f *flagText) Set(text string) error {
	if f.shape == list && f.isSet {
		text = f.text + "," + text
	}
	f.text, f.isSet = text, true
	return nil
}

func (f *flagText) String() string { return f.text }

func (f *flagText) Type() string {
	if f.shape == toggle {
		return "bool"
	}
	return "string"
}

func fromFlags(flags *pflag.FlagSet) values {
	given := values{}
	for _, setting := range settings {
		if flag := flags.Lookup(setting.name); flag.Changed {
			given[setting.name] = value{text: flag.Value.String(), origin: "--" + setting.name}
		}
	}
	return given
}
