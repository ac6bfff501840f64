package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"cdcrelay/test/stack"
)

// shell starts cdcrelay's commands, and shows each as a user would type it.
type shell struct {
	binary string
	env    []string
}

func newShell(binary string, settings []string) shell {
	// Settings in the caller's environment are meant for another database.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "CDCRELAY_") || strings.HasPrefix(variable, "PG")
	})
	fmt.Printf("\n$ %s\n", export(settings))
	return shell{binary, append(env, settings...)}
}

// export is the command that sets these variables, which are given as NAME=VALUE.
func export(variables []string) string {
	words := []string{"export"}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		words = append(words, name+"="+quote(value))
	}
	return strings.Join(words, " ")
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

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
