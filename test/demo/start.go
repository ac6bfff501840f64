package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"

	"cdcrelay/test/stack"
)

// startKafka falls back on an in-process imitation, so that the demo needs no Java.
// The broker is then nil.
func startKafka() (brokers string, broker *stack.Broker, stop func(), err error) {
	kafka, err := stack.StartKafka(stack.KafkaOptions{})
	if err == nil {
		return kafka.Addr(), kafka.Brokers[0], kafka.Close, nil
	}
	fmt.Printf("Apache Kafka is not available: %v\nUsing kfake, an in-process imitation of Kafka, instead.\n", err)
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(3))
	if err != nil {
		return "", nil, nil, err
	}
	return fake.ListenAddrs()[0], nil, fake.Close, nil
}

// shell starts cdcrelay's commands, and shows each as a user would type it.
type shell struct {
	binary string
	env    []string
}

func newShell(binary, databaseURL, brokers string) shell {
	// Settings in the caller's environment are meant for another database.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "CDCRELAY_") || strings.HasPrefix(variable, "PG")
	})
	fmt.Printf("\n$ export CDCRELAY_DATABASE_URL='%s' CDCRELAY_BROKERS=%s\n", databaseURL, brokers)
	return shell{binary, append(env, "CDCRELAY_DATABASE_URL="+databaseURL, "CDCRELAY_BROKERS="+brokers)}
}

func (s shell) start(stdout io.Writer, args ...string) (*stack.Process, error) {
	fmt.Println("$", s.binary, strings.Join(args, " "))
	cmd := exec.Command(s.binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.env, stdout, os.Stderr
	return stack.StartProcess(cmd)
}

func (s shell) startRelay(listen string) (*stack.Process, error) {
	setUp, err := s.start(os.Stdout, "init")
	if err != nil {
		return nil, err
	}
	if setUp.Wait() != 0 {
		return nil, errors.New("cdcrelay init failed")
	}
	return s.start(os.Stdout, "run", "--listen", listen)
}

func (s shell) startConsole() (console *stack.Process, link string, err error) {
	printed, stdout, err := os.Pipe()
	if err != nil {
		return nil, "", err
	}
	defer printed.Close()
	console, err = s.start(stdout, "ui")
	_ = stdout.Close() // The console has its own copy, whose closing ends the wait below.
	if err != nil {
		return nil, "", err
	}
	if _, err := fmt.Fscanln(printed, &link); err != nil {
		console.Kill()
		return nil, "", errors.New("cdcrelay ui printed no link: see its log above")
	}
	return console, link, nil
}
