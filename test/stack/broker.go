package stack

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	directListener     = "DIRECT"
	controllerListener = "CONTROLLER"
	linkPrefix         = "LINK"
)

// Broker is one node of a Kafka cluster. Only one goroutine at a time may start or stop it.
type Broker struct {
	server
	ID int

	cluster    *Kafka
	dataDir    string
	configPath string
	ports      map[string]int // by listener
}

func newBroker(cluster *Kafka, dir string, id int) *Broker {
	base := filepath.Join(dir, "node"+strconv.Itoa(id))
	return &Broker{
		server: server{logPath: base + ".log"}, ID: id,
		cluster: cluster, dataDir: base, configPath: base + ".properties", ports: map[string]int{},
	}
}

// Addr is the broker's direct address.
func (b *Broker) Addr() string { return loopback(b.ports[directListener]) }

// Start starts a killed broker with its old data and ports, and waits until it serves.
func (b *Broker) Start() error {
	if err := b.launch(b.cluster.Java("kafka.Kafka", b.configPath), "KILL"); err != nil {
		return err
	}
	if !b.servesClients() {
		return nil
	}
	return b.awaitMetadata(listsAsAlive(b))
}

// Kill ends the broker with SIGKILL.
func (b *Broker) Kill() {
	if b.process != nil {
		b.process.Kill()
	}
}

// Stop shuts the broker down in order, as in a rolling restart: it first hands its partitions to the other brokers.
func (b *Broker) Stop() {
	b.process.Signal(syscall.SIGTERM)
	b.process.Wait()
}

// Pause freezes the broker. Its connections stay open.
func (b *Broker) Pause() { b.process.Signal(syscall.SIGSTOP) }

// Resume ends a Pause.
func (b *Broker) Resume() { b.process.Signal(syscall.SIGCONT) }

func (b *Broker) servesClients() bool { return b.ports[directListener] != 0 }

func (b *Broker) format(clusterID string, protocols map[string]string) error {
	properties := b.cluster.defaults()
	maps.Copy(properties, b.identity(protocols))
	maps.Copy(properties, b.cluster.options.Properties)
	if err := writeProperties(b.configPath, properties); err != nil {
		return err
	}
	return runTool(b.cluster.Java("kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", b.configPath))
}

func writeProperties(path string, properties Settings) error {
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	var config []byte
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		config = fmt.Appendf(config, "%s=%s\n", name, escape.Replace(properties[name]))
	}
	return os.WriteFile(path, config, 0o600)
}

// identity is the part of the configuration that says which node this is and where it listens.
func (b *Broker) identity(protocols map[string]string) Settings {
	var roles, listeners, advertised []string
	if b.servesClients() {
		roles = append(roles, "broker")
	}
	controller := b.cluster.controller
	if b == controller {
		roles = append(roles, "controller")
	}
	for name, port := range b.ports {
		listeners = append(listeners, name+"://"+loopback(port))
		advertised = append(advertised, name+"://"+b.advertisedAddr(name))
	}
	controllerListeners := b.controllerListeners()
	var protocolMap []string
	for _, name := range controllerListeners {
		protocolMap = append(protocolMap, name+":PLAINTEXT")
	}
	for name, protocol := range protocols {
		protocolMap = append(protocolMap, name+":"+protocol)
	}
	return Settings{
		"node.id":                        strconv.Itoa(b.ID),
		"process.roles":                  strings.Join(roles, ","),
		"log.dirs":                       b.dataDir,
		"listeners":                      strings.Join(listeners, ","),
		"advertised.listeners":           strings.Join(advertised, ","),
		"listener.security.protocol.map": strings.Join(protocolMap, ","),
		"inter.broker.listener.name":     directListener,
		"controller.listener.names":      strings.Join(controllerListeners, ","),
		"controller.quorum.voters":       fmt.Sprintf("%d@%s", controller.ID, controller.advertisedAddr(controllerListeners[0])),
	}
}

// advertisedAddr is where others reach one of the node's listeners, which is at its proxy if it has one.
func (b *Broker) advertisedAddr(listener string) string {
	proxy, proxied := b.cluster.proxies[listener]
	if !proxied {
		return loopback(b.ports[listener])
	}
	index := b.ID
	if !b.servesClients() {
		index = 0 // The proxy of a controller's listener has no other target.
	}
	addr := proxy.listeners[index].Addr().String()
	if host := b.cluster.options.LinkHost; host != "" && strings.HasPrefix(listener, linkPrefix) {
		return strings.Replace(addr, "127.0.0.1", host, 1)
	}
	return addr
}

func (k *Kafka) defaults() Settings {
	replicas := strconv.Itoa(min(len(k.Brokers), 3))
	inSync := strconv.Itoa(min(len(k.Brokers), 2))
	settings := Settings{
		"num.partitions":                           "3",
		"default.replication.factor":               replicas,
		"min.insync.replicas":                      inSync,
		"offsets.topic.num.partitions":             "1",
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.num.partitions":     "1",
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":            inSync,
		"group.initial.rebalance.delay.ms":         "0",
		"log.cleaner.dedupe.buffer.size":           "4194304", // the default takes 128 MiB of heap
		"broker.heartbeat.interval.ms":             "500",     // a broker joins after a few heartbeats
	}
	if !k.options.FullSpeed {
		maps.Copy(settings, Settings{"num.network.threads": "1", "num.io.threads": "4", "background.threads": "2"})
	}
	return settings
}
