package pipeline

import (
	"cdcrelay/event"
	"cdcrelay/publish"
)

// guarantee is what a delivery guarantee adds to the loop, which calls it at the moments that the methods name.
// The default adds nothing, so skip these calls on a first reading. The other implementation is in exactlyonce.go.
type guarantee interface {
	beforeAdmit(record *event.Record)
	beforeSend()
	afterReport(report publish.Report)
	beforeCommit()
	afterCommit()
	// urgentRequest and periodicRequest return work for the ledger writer, or nil. See nextRequest for their priority.
	urgentRequest(exiting bool) request
	periodicRequest() request
	// withheld is the number of enqueued records that will not be sent until more has been read.
	withheld() int
}

// atLeastOnce is the default guarantee.
type atLeastOnce struct{}

func (atLeastOnce) beforeAdmit(*event.Record)  {}
func (atLeastOnce) beforeSend()                {}
func (atLeastOnce) afterReport(publish.Report) {}
func (atLeastOnce) beforeCommit()              {}
func (atLeastOnce) afterCommit()               {}
func (atLeastOnce) urgentRequest(bool) request { return nil }
func (atLeastOnce) periodicRequest() request   { return nil }
func (atLeastOnce) withheld() int              { return 0 }
