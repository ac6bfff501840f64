package database

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const cancelledWaitKey = "cdcrelay.cancelled_wait"

// noteCancelledWait remembers Postgres's warning that a commit stopped waiting for its standbys. It knows the warning by
// its source file, because the text is translated and it has no code of its own.
func noteCancelledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.File == "syncrep.c" && notice.SeverityUnlocalized == "WARNING" {
		conn.CustomData()[cancelledWaitKey] = true
	}
}

// WaitWasCancelled reports whether, since the last call, a commit on the connection stopped waiting for the synchronous
// standbys because somebody cancelled it. Postgres reports such a commit as a success, with only a warning.
func WaitWasCancelled(conn *pgx.Conn) bool {
	data := conn.PgConn().CustomData()
	_, cancelled := data[cancelledWaitKey]
	delete(data, cancelledWaitKey)
	return cancelled
}
