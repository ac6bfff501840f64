package replication

import (
	"bytes"
	"io"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Message.Owned rests on how pgx manages its buffers, which an upgrade could change.
func TestOwnedMessageIsNotOverwrittenByLaterOnes(t *testing.T) {
	const header = 1 + 3*8
	var wire []byte
	for _, filler := range []byte("abc") {
		data := bytes.Repeat([]byte{filler}, largestPooledBuffer+1)
		data[0] = pglogrepl.XLogDataByteID
		var err error
		if wire, err = (&pgproto3.CopyData{Data: data}).Encode(wire); err != nil {
			t.Fatal(err)
		}
	}
	stream := &Stream{frontend: pgproto3.NewFrontend(bytes.NewReader(wire), io.Discard), socket: &socket{}}
	first, err := stream.Receive()
	for range 2 {
		if err == nil {
			_, err = stream.Receive()
		}
	}
	if err != nil || !first.Owned || bytes.Count(first.Data, []byte("a")) != largestPooledBuffer+1-header {
		t.Errorf("the first message has changed, or was not owned (%t): %v", first.Owned, err)
	}
}
