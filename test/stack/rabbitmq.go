package stack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// RabbitMQOptions say how a cluster differs from one node with RabbitMQ's defaults.
type RabbitMQOptions struct {
	Nodes int
	// Config holds lines of rabbitmq.conf.
	Config Settings
	// Authority, if given, adds a TLS port to each node. It wants a client certificate of this CA, which can serve as the login.
	Authority *Identity
}

// RabbitMQ is a cluster. Its user guest, with the password guest, may do anything.
type RabbitMQ struct {
	Nodes []*RabbitMQNode
	// Authority is that of the options.
	Authority *Identity

	prefix, dir string
	removeDir   func()
	config      Settings
	plugins     string
	// epmd tells the nodes and their tools each other's ports.
	epmd     server
	epmdPort int
}

// RabbitMQNode is one node of a cluster.
type RabbitMQNode struct {
	server
	cluster                 *RabbitMQ
	name, dir               string
	port, tlsPort, distPort int
}

// StartRabbitMQ starts a cluster, and waits until every node takes connections.
func StartRabbitMQ(options RabbitMQOptions) (_ *RabbitMQ, err error) {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	r := &RabbitMQ{Authority: options.Authority, prefix: filepath.Join(cache, "cdcrelay", "rabbitmq"), config: Settings{}}
	if _, err := os.Stat(filepath.Join(r.prefix, "installed")); err != nil {
		return nil, fmt.Errorf("RabbitMQ is missing; run scripts/setup.sh rabbitmq: %w", err)
	}
	if r.dir, r.removeDir, err = TempDir("rabbitmq"); err != nil {
		return nil, err
	}
	maps.Copy(r.config, options.Config)
	if err := r.start(options); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *RabbitMQ) start(options RabbitMQOptions) (err error) {
	if r.epmdPort, err = FreePort(); err != nil {
		return err
	}
	for i := range max(1, options.Nodes) {
		n := &RabbitMQNode{cluster: r, name: fmt.Sprintf("rabbit%d@localhost", i+1), dir: filepath.Join(r.dir, strconv.Itoa(i+1))}
		n.logPath, r.Nodes = n.dir+".log", append(r.Nodes, n)
		for _, port := range []*int{&n.port, &n.tlsPort, &n.distPort} {
			if *port, err = FreePort(); err != nil {
				return err
			}
		}
	}
	if options.Authority != nil {
		if err := r.secure(options.Authority); err != nil {
			return err
		}
	}
	r.epmd.logPath = filepath.Join(r.dir, "epmd.log")
	err = cmp.Or(
		os.WriteFile(filepath.Join(r.dir, "plugins"), []byte("["+r.plugins+"]."), 0o600),
		os.WriteFile(filepath.Join(r.dir, ".erlang.cookie"), []byte(filepath.Base(r.dir)), 0o600),
		r.epmd.launch(exec.Command(filepath.Join(r.prefix, "bin", "epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(r.epmdPort)), "KILL"))
	if err != nil {
		return err
	}
	if err := r.epmd.await("epmd", func() error { return knock(r.epmdPort) }); err != nil {
		return err
	}
	// The first node founds the cluster, so that the others cannot each make one of their own.
	if err := r.Nodes[0].Start(); err != nil {
		return err
	}
	failures := make([]error, len(r.Nodes))
	var starting sync.WaitGroup
	for i, n := range r.Nodes[1:] {
		starting.Go(func() { failures[i] = n.Start() })
	}
	starting.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return r.Nodes[0].Eval(fmt.Sprintf("%d = length(rabbit_nodes:list_running())", len(r.Nodes)))
}

func (r *RabbitMQ) secure(authority *Identity) error {
	node, err := authority.Issue("rabbit")
	if err != nil {
		return err
	}
	for setting, content := range map[string]string{"cacertfile": authority.CertPEM, "certfile": node.CertPEM, "keyfile": node.KeyPEM} {
		r.config["ssl_options."+setting] = filepath.Join(r.dir, setting)
		if err := os.WriteFile(filepath.Join(r.dir, setting), []byte(content), 0o600); err != nil {
			return err
		}
	}
	r.plugins = "rabbitmq_auth_mechanism_ssl"
	maps.Copy(r.config, Settings{
		"ssl_options.verify": "verify_peer", "ssl_options.fail_if_no_peer_cert": "true",
		"auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL", "ssl_cert_login_from": "common_name",
	})
	return nil
}

func knock(port int) error {
	conn, err := net.Dial("tcp", loopback(port))
	if err != nil {
		return err
	}
	return conn.Close()
}

// Addrs are the nodes' AMQP addresses.
func (r *RabbitMQ) Addrs() (addrs []string) {
	for _, n := range r.Nodes {
		addrs = append(addrs, loopback(n.port))
	}
	return addrs
}

// SetMaxMessageSize changes that limit for channels that are opened from now on. Every node must be running.
func (r *RabbitMQ) SetMaxMessageSize(bytes int) (err error) {
	for _, n := range r.Nodes {
		// The environment is read at a start, and the term by each new channel.
		err = errors.Join(err, os.WriteFile(n.dir+".advanced.config", fmt.Appendf(nil, "[{rabbit, [{max_message_size, %d}]}].", bytes), 0o600),
			n.Eval(fmt.Sprintf("persistent_term:put(max_message_size, %d)", bytes)))
	}
	return err
}

// Close ends every process and removes the data.
func (r *RabbitMQ) Close() {
	for _, n := range r.Nodes {
		n.Kill()
	}
	if r.epmd.Running() {
		r.epmd.process.Kill()
	}
	r.removeDir()
}

// Start starts a node that is not running, and waits until it takes connections.
func (n *RabbitMQNode) Start() error {
	config := Settings{"listeners.tcp.1": loopback(n.port), "log.console": "true", "log.file": "false"}
	if n.cluster.plugins != "" {
		config["listeners.ssl.1"] = n.TLSAddr()
	}
	// A node that is told of peers which are still to start waits minutes for them, so each knows only the first.
	if first := n.cluster.Nodes[0]; n != first {
		config["cluster_formation.classic_config.nodes.1"], config["cluster_formation.classic_config.nodes.2"] = first.name, n.name
	}
	maps.Copy(config, n.cluster.config)
	if err := writeProperties(n.dir+".conf", config); err != nil {
		return err
	}
	if err := n.launch(n.Command("rabbitmq-server"), "KILL"); err != nil {
		return err
	}
	return n.await("RabbitMQ", func() error {
		if err := knock(n.port); err != nil {
			return err
		}
		return n.Eval("true = rabbit:is_booted()")
	})
}

// Command prepares one of RabbitMQ's programs, such as rabbitmqctl, for this node. Each listens only on loopback.
func (n *RabbitMQNode) Command(program string, args ...string) *exec.Cmd {
	const onLoopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
	r := n.cluster
	scripts := filepath.Join(r.prefix, "lib", "rabbitmq", "sbin")
	cmd := exec.Command(filepath.Join(scripts, program), args...)
	cmd.Dir = r.dir
	cmd.Env = []string{
		"PATH=" + strings.Join([]string{scripts, filepath.Join(r.prefix, "bin"), os.Getenv("PATH")}, ":"), "HOME=" + r.dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + strconv.Itoa(r.epmdPort), "RABBITMQ_CTL_ERL_ARGS=" + onLoopback,
		// Idle schedulers would spin, and the syslog client would open a socket on every interface.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + onLoopback + " +S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}",
		"RABBITMQ_NODENAME=" + n.name, "RABBITMQ_DIST_PORT=" + strconv.Itoa(n.distPort), "RABBITMQ_MNESIA_BASE=" + n.dir, "RABBITMQ_LOG_BASE=" + n.dir,
		"RABBITMQ_CONFIG_FILE=" + n.dir + ".conf", "RABBITMQ_ADVANCED_CONFIG_FILE=" + n.dir + ".advanced.config",
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(r.dir, "plugins"), "RABBITMQ_CONF_ENV_FILE=" + filepath.Join(r.dir, "none"),
		"RUNNING_UNDER_SYSTEMD=true", // The script then becomes the node, and signals reach that.
	}
	return cmd
}

// Eval runs Erlang expressions on the node, and fails if they do. It takes milliseconds, where rabbitmqctl takes a second.
func (n *RabbitMQNode) Eval(expressions string) error {
	cmd := exec.Command(filepath.Join(n.cluster.prefix, "lib", "erlang", "bin", "erl_call"),
		"-address", loopback(n.distPort), "-c", filepath.Base(n.cluster.dir), "-R", "-timeout", "60", "-e")
	cmd.Stdin = strings.NewReader(expressions + ", done.\n")
	if out, err := cmd.CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != "{ok, done}" {
		return errors.Join(fmt.Errorf("%s on %s gave: %.500s", expressions, n.name, out), err)
	}
	return nil
}

// SetAlarm sets or clears a memory alarm, by moving the node's limit. The alarm blocks publishers on every node.
func (n *RabbitMQNode) SetAlarm(on bool) error {
	limit := "0.6"
	if on {
		limit = "{absolute, 1}"
	}
	return n.Eval("ok = vm_memory_monitor:set_vm_memory_high_watermark(" + limit + ")")
}

// TLSAddr is where the node speaks TLS, if the cluster has an Authority.
func (n *RabbitMQNode) TLSAddr() string { return loopback(n.tlsPort) }

// Kill ends the node with SIGKILL, if it is running.
func (n *RabbitMQNode) Kill() {
	if n.Running() {
		n.process.Kill()
	}
}

// Pause freezes the node, whose sockets stay open.
func (n *RabbitMQNode) Pause() { n.process.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (n *RabbitMQNode) Resume() { n.process.Signal(syscall.SIGCONT) }
