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
// requests to stop and start Kafka. The broker is nil if Kafka is only imitated.
func serveTerminal(envFile, binary string, postgres *stack.Postgres, brokers string, broker *stack.Broker) (stop func(), err error) {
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
	serving.Go(func() { answerRequests(listener, broker) })
	stop = func() {
		_ = os.Remove(envFile)
		_ = listener.Close()
		serving.Wait()
		removeDir()
	}
	if err := writeEnvFile(envFile, binary, socket, postgres, brokers); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// writeEnvFile points cdcrelay and psql at the demo. The file first clears the terminal's own
// settings, so that no command of the tutorial can reach another database.
func writeEnvFile(path, binary, socket string, postgres *stack.Postgres, brokers string) error {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	script := fmt.Sprintf(`for name in $(env | grep -Eo '^(CDCRELAY_|PG)[A-Z_]*'); do unset "$name"; done
export CDCRELAY_DATABASE_URL=%s CDCRELAY_BROKERS=%s
export PGHOST=127.0.0.1 PGPORT=%d PGUSER=postgres PGDATABASE=%s
export %s=%s
export PATH=%s:%s:"$PATH"
`, quote(postgres.URL(database)), quote(brokers), postgres.Port, database, socketVariable, quote(socket),
		quote(filepath.Dir(binary)), quote(filepath.Dir(postgres.Tool("psql"))))
	return os.WriteFile(path, []byte(script), 0o600)
}

// answerRequests takes one request at a time, until the listener is closed. A request is one
// word, and the answer is "ok" or the error.
func answerRequests(listener net.Listener, broker *stack.Broker) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		var request string
		if _, err = fmt.Fscanln(conn, &request); err == nil {
			err = carryOut(request, broker)
		}
		answer := "ok"
		if err != nil {
			answer = err.Error()
		}
		_, _ = io.WriteString(conn, answer) // The terminal may have stopped waiting.
		_ = conn.Close()
	}
}

func carryOut(request string, broker *stack.Broker) error {
	switch {
	case request != "stop-kafka" && request != "start-kafka":
		return fmt.Errorf("%q is not a command: use stop-kafka or start-kafka", request)
	case broker == nil:
		return errors.New("the imitation of Kafka cannot be stopped: install Java 17 or later, and run `make demo` again")
	case request == "stop-kafka":
		broker.Kill()
		fmt.Println("Kafka is stopped. Orders are still being placed.")
	case !broker.Running():
		fmt.Println("Starting Kafka...")
		return broker.Start()
	}
	return nil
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
