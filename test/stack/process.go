// Package stack runs real Postgres, Kafka and RabbitMQ servers for the demo, the tests and the benchmark.
//
// Servers listen on free loopback ports and keep their data in temporary folders. Close removes a
// server at once; whatever is left is removed when this process ends, however it ends.
package stack

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// startLimit is generous because many servers may be starting on a few cores.
const startLimit = 3 * time.Minute

// Process is a child that does not outlive this process.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartProcess starts cmd in a process group of its own, so that Ctrl-C reaches only the parent,
// which can then stop its children in order.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	return startProcess(cmd, "KILL")
}

func startProcess(cmd *exec.Cmd, orphanSignal string) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancel, err := afterExit(`kill -s "$1" "$2"`, orphanSignal, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Wait reports the exit code
		cancel()
		close(p.exited)
	}()
	return p, nil
}

// PID is the operating system's id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig, and does nothing if the process has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Exited is closed once the process has ended and its output has been copied.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait blocks until the process ends. It returns the exit code, or -1 if a signal ended it.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL and waits for it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// afterExit runs a shell script when this process ends, unless cancelled first. The shell waits on
// a pipe that the kernel closes, so it also works after a panic, a test timeout or SIGKILL.
func afterExit(script string, args ...string) (cancel func(), err error) {
	cmd := exec.Command("sh", append([]string{"-c", "read -r cancelled || { " + script + "; }", "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }() // also keeps the pipe from being garbage collected
	return func() { _, _ = pipe.Write([]byte("\n")) }, nil
}

// TempDir makes a folder that goes when remove is called, or else soon after this process ends.
func TempDir(purpose string) (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", "cdcrelay-"+purpose+"-")
	if err != nil {
		return "", nil, err
	}
	// The pause lets the servers that write there die first.
	cancel, err := afterExit(`sleep 2; rm -rf "$1"`, dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() {
		if os.RemoveAll(dir) == nil {
			cancel()
		}
	}, nil
}

var portClaims struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback TCP port that stays this process's own while its server is down.
// It lies below the ephemeral range, where no client socket can take it, and the UDP port of the
// same number is held as a claim that other test runs on the machine respect.
func FreePort() (int, error) {
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		claim, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		portClaims.Lock()
		portClaims.sockets = append(portClaims.sockets, claim)
		portClaims.Unlock()
		if canListen(port) {
			return port, nil
		}
	}
	return 0, errors.New("no free loopback port between 12000 and 32000")
}

func canListen(port int) bool {
	// A child forked just now would inherit the probe and keep the port busy for a moment.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// runTool runs cmd to its end, and puts its output in the error if it fails.
func runTool(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}

// server is a process that can be started again, with one log for all its runs.
type server struct {
	logPath string
	process *Process
}

func (s *server) launch(cmd *exec.Cmd, orphanSignal string) error {
	if s.Running() {
		return errors.New("the server is already running")
	}
	log, err := os.OpenFile(s.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	s.process, err = startProcess(cmd, orphanSignal)
	return err
}

// await repeats check until it passes, the server dies or startLimit is over.
func (s *server) await(what string, check func() error) error {
	for deadline := time.Now().Add(startLimit); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if !s.Running() || time.Now().After(deadline) {
			log := s.Log()
			return fmt.Errorf("waiting for %s: %w\nits log ends:\n%s", what, err, log[max(0, len(log)-4000):])
		}
	}
}

// Running reports whether the server's process exists.
func (s *server) Running() bool { return s.process != nil && s.process.Running() }

// PID is the process id of the server's latest run.
func (s *server) PID() int { return s.process.PID() }

// Log returns all that the server has logged.
func (s *server) Log() string {
	log, err := os.ReadFile(s.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}
