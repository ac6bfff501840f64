package checkpoint

import (
	"hash/maphash"
	"maps"
	"slices"

	"cdcrelay/event"
)

// maxAwaitedSubjects bounds the memory and the requests that rows with made-up subjects can cause. The events of any
// further subject wait for `dlq retry`.
const maxAwaitedSubjects = 2000

// subjectID is a hash of a subject's name, small enough to add nothing to a parkedEvent's size. It is never 0.
// A collision only has events retried in vain.
type subjectID uint32

func (p *parking) subjectID(subject string) subjectID {
	return subjectID(maphash.String(p.seed, subject)) | 1
}

// awaitSubject notes which subject, if any, has to appear before a parked event is worth another try.
func (p *parking) awaitSubject(e *parkedEvent, record *event.Record, cause event.Cause) {
	if e.subject = 0; !cause.OfSubject() {
		return
	}
	e.subject = p.subjectID(record.Subject)
	if len(p.awaitedSubjects) < maxAwaitedSubjects {
		p.awaitedSubjects[record.Subject] = true
	}
}

// AwaitedSubjects lists the subjects for want of which events are parked.
func (s *State) AwaitedSubjects() []string {
	p := &s.parking
	if len(p.awaitedSubjects) == 0 {
		return nil
	}
	// An operator may have discarded all of a subject's events.
	needed := map[subjectID]bool{}
	for _, queue := range p.queues {
		for _, e := range queue.events {
			needed[e.subject] = true
		}
	}
	maps.DeleteFunc(p.awaitedSubjects, func(subject string, _ bool) bool { return !needed[p.subjectID(subject)] })
	return slices.Collect(maps.Keys(p.awaitedSubjects))
}

// SubjectsFound schedules a retry of the events that were parked for want of these subjects.
func (s *State) SubjectsFound(subjects []string) {
	if len(subjects) == 0 {
		return
	}
	p, found := &s.parking, map[subjectID]bool{}
	for _, subject := range subjects {
		found[p.subjectID(subject)] = true
	}
	for _, queue := range p.queues {
		for _, e := range queue.events {
			if found[e.subject] {
				e.refused, e.subject = false, 0
			}
		}
		p.schedule(queue)
	}
}
