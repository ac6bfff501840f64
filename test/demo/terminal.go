package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"cdcrelay/test/stack"
)

// This file lets a second terminal work with a running demo, as docs/tutorial.md does.

// socketVariable names the Unix socket on which the running demo takes requests.
const socketVariable = "DEMO_SOCKET"

// serveTerminal writes the file that a second terminal sources, and answers that terminal's
// requests to stop and start the broker.
func serveTerminal(envFile, binary string, postgres *stack.Postgres, settings []string, carryOut func(request string) error) (stop func(), err error) {
	dir, removeDir, err := stack.TempDir("demo")
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		removeDir()
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { answerRequests(listener, carryOut) })
	stop = func() {
		_ = os.Remove(envFile)
		_ = listener.Close()
		serving.Wait()
		removeDir()
	}
	if err := writeEnvFile(envFile, binary, socket, postgres, settings); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// writeEnvFile points cdcrelay and psql at the demo. The file first clears the terminal's own
// settings, so that no command of the tutorial can reach another database.
func writeEnvFile(path, binary, socket string, postgres *stack.Postgres, settings []string) error {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	script := fmt.Sprintf(`for name in $(env | grep -Eo '^(CDCRELAY_|PG)[A-Z_]*'); do unset "$name"; done
%s
export PGHOST=127.0.0.1 PGPORT=%d PGUSER=postgres PGDATABASE=%s
export %s=%s
export PATH=%s:%s:"$PATH"
`, export(settings), postgres.Port, database, socketVariable, quote(socket),
		quote(filepath.Dir(binary)), quote(filepath.Dir(postgres.Tool("psql"))))
	return os.WriteFile(path, []byte(script), 0o600)
}

// answerRequests takes one request at a time, until the listener is closed. A request is one
// word, and the answer is "ok" or the error.
func answerRequests(listener net.Listener, carryOut func(request string) error) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		var request string
		if _, err = fmt.Fscanln(conn, &request); err == nil {
			err = carryOut(request)
		}
		answer := "ok"
		if err != nil {
			answer = err.Error()
		}
		_, _ = io.WriteString(conn, answer) // The terminal may have stopped waiting.
		_ = conn.Close()
	}
}

func (p product) carryOut(request string, b broker) error {
	switch word := strings.ToLower(p.name); request {
	case "stop-" + word:
		if err := b.kill(); err != nil {
			return err
		}
		fmt.Println(p.name, "is stopped. Orders are still being placed.")
		return nil
	case "start-" + word:
		fmt.Printf("Starting %s...\n", p.name)
		return b.restart()
	default:
		return fmt.Errorf("%q is not a command: use stop-%s or start-%[2]s", request, word)
	}
}

// ask sends a request to the running demo, and waits until it has been carried out.
func ask(request string) error {
	conn, err := net.Dial("unix", os.Getenv(socketVariable))
	if err != nil {
		return errors.New("no demo answers: run `make demo` in another terminal, and then `source bin/demo.env` in this one")
	}
	defer conn.Close()
	if _, err := fmt.Fprintln(conn, request); err != nil {
		return err
	}
	answer, err := io.ReadAll(conn)
	if err == nil && string(answer) != "ok" {
		err = fmt.Errorf("%s failed: %s", request, answer)
	}
	return err
}
