package rabbitmq

import "time"

// channels is the publisher's view of the present connection. It is zero while there is none.
type channels struct {
	link *link
	// flights are all that have been started and have no outcome yet.
	flights map[*flight]struct{}
	// sharedIDs are the ids of those on the shared channel.
	sharedIDs map[string]struct{}
	// awaitingSolo flights need a channel of their own, and freeSolo are those that carry nothing.
	awaitingSolo fifo[*flight]
	freeSolo     []*sender
	// givenUp is set once the connection has been cut because a confirm was overdue.
	givenUp bool
}

func (p *publisher) useLink(l *link) {
	p.channels = channels{link: l, flights: map[*flight]struct{}{}, sharedIDs: map[string]struct{}{}, freeSolo: l.solo}
	p.clusterID = l.endpoint.clusterID()
	p.outage.resolve(p.log, l.address)
}

func (p *publisher) Send() {
	if p.link == nil || p.alarm != nil || p.failure != nil || len(p.sendable)+len(p.awaitingSolo) == 0 {
		return
	}
	now := time.Now()
	var batch []*flight
	// Topics take turns, one message each, so that a busy one cannot keep the shared channel to itself.
	for len(p.sendable) > 0 && len(p.sharedIDs) < maxShared {
		t := p.sendable.pop()
		if t.listed = false; !t.canSend() {
			continue
		}
		q := t.ready.pop()
		f := &flight{record: q.records[0], queue: q, round: t.round}
		t.inFlight++
		p.flights[f] = struct{}{}
		if p.mayShare(q) {
			f.sender, f.sentAt, p.sharedIDs[f.record.ID] = p.link.shared, now, struct{}{}
			batch = append(batch, f)
		} else {
			p.awaitingSolo.push(f)
		}
		p.offer(t)
	}
	if len(batch) > 0 {
		p.link.shared.batches <- batch
	}
	// The channel that was used last is taken first, so that few are ever opened.
	for last := len(p.freeSolo) - 1; last >= 0 && len(p.awaitingSolo) > 0; last-- {
		f := p.awaitingSolo.pop()
		f.sender, f.sentAt, p.freeSolo = p.freeSolo[last], now, p.freeSolo[:last]
		f.sender.batches <- []*flight{f}
	}
}

// mayShare reports whether a queue's oldest record can go on the shared channel: nothing suggests that it will close that,
// and a return of it could not be taken for another message's.
func (p *publisher) mayShare(q *keyQueue) bool {
	record := q.records[0]
	_, idInUse := p.sharedIDs[record.ID]
	return q.topic.proven && !q.suspect && !idInUse && (p.sizeLimit == 0 || len(record.Value) <= p.sizeLimit)
}

// land frees what a flight has held, and reports whether it was alone on its channel.
func (p *publisher) land(f *flight) (alone bool) {
	delete(p.flights, f)
	f.queue.topic.inFlight--
	if alone = f.sender != p.link.shared; !alone {
		delete(p.sharedIDs, f.record.ID)
	} else if f.sender != nil {
		p.freeSolo = append(p.freeSolo, f.sender)
	}
	return alone
}
