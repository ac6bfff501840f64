package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// KafkaOptions describe a new cluster. The zero value is one plaintext broker.
type KafkaOptions struct {
	// Version of Apache Kafka; by default $TEST_KAFKA_VERSION, or else the current one.
	Version string
	// Brokers above one get a separate controller, so that any of them can be killed or paused.
	Brokers int
	// Properties override the defaults, on every node.
	Properties Settings
	// Links is how many plaintext links can be leased at once.
	Links int
	// LinkHost is the name under which the brokers advertise their links. By default they advertise 127.0.0.1.
	LinkHost string
	// ControllerLinks gives each broker a proxy of its own to the controller, for Broker.Fence. It needs several brokers.
	ControllerLinks bool
	// Listeners maps more listener names, in capitals, to security protocols such as SASL_SSL.
	Listeners map[string]string
	// Unproxied leaves the Listeners without proxies. BehindListener then gives their addresses.
	Unproxied bool
	// FullSpeed gives the JVM Kafka's usual heap, compiler and threads, instead of a cheap start.
	FullSpeed bool
	// JVMArgs are added to every java command.
	JVMArgs []string
}

// Kafka is an Apache Kafka cluster in KRaft mode.
type Kafka struct {
	// Brokers is indexed by node id.
	Brokers []*Broker

	options    KafkaOptions
	classpath  string
	controller *Broker           // Brokers[0] when that is the only one
	proxies    map[string]*Proxy // by the listener that advertises them
	freeLinks  chan *Proxy
	removeDir  func()
}

// StartKafka makes a cluster and waits until every broker serves.
func StartKafka(options KafkaOptions) (*Kafka, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return nil, errors.New("java is not on the PATH: Kafka needs Java 17 or later")
	}
	classpath, err := KafkaClasspath(options.Version)
	if err != nil {
		return nil, err
	}
	dir, removeDir, err := TempDir("kafka")
	if err != nil {
		return nil, err
	}
	options.Brokers = cmp.Or(options.Brokers, 1)
	k := &Kafka{
		options: options, classpath: classpath, removeDir: removeDir,
		proxies: map[string]*Proxy{}, freeLinks: make(chan *Proxy, options.Links),
	}
	if err := k.start(dir); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *Kafka) start(dir string) error {
	protocols := map[string]string{directListener: "PLAINTEXT"}
	maps.Copy(protocols, k.options.Listeners)
	for i := range k.options.Links {
		protocols[linkName(i)] = "PLAINTEXT"
	}
	if err := k.layOut(dir, slices.Sorted(maps.Keys(protocols))); err != nil {
		return err
	}
	for i := range k.options.Links {
		k.freeLinks <- k.proxies[linkName(i)]
	}

	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	nodes := k.nodes()
	errs := make([]error, len(nodes))
	var starting sync.WaitGroup
	for i, node := range nodes {
		starting.Go(func() {
			if errs[i] = node.format(clusterID, protocols); errs[i] == nil {
				errs[i] = node.Start()
			}
		})
	}
	starting.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return k.AwaitInSync()
}

// layOut gives every node its ports, and every listener but the direct one its proxy.
func (k *Kafka) layOut(dir string, listeners []string) (err error) {
	for id := range k.options.Brokers {
		broker := newBroker(k, dir, id)
		k.Brokers = append(k.Brokers, broker)
		for _, name := range listeners {
			if broker.ports[name], err = FreePort(); err != nil {
				return err
			}
		}
	}
	k.controller = k.Brokers[0]
	if len(k.Brokers) > 1 {
		k.controller = newBroker(k, dir, len(k.Brokers))
	}
	if k.controller.ports[controllerListener], err = FreePort(); err != nil {
		return err
	}
	if k.options.ControllerLinks {
		if err := k.linkToController(); err != nil {
			return err
		}
	}
	for _, name := range listeners {
		if name == directListener || k.options.Unproxied && k.options.Listeners[name] != "" {
			continue
		}
		proxy, err := StartProxy(k.addrs(name)...)
		if err != nil {
			return err
		}
		k.proxies[name] = proxy
	}
	return nil
}

func linkName(i int) string { return linkPrefix + strconv.Itoa(i) }

func (k *Kafka) nodes() []*Broker {
	if k.controller == nil || slices.Contains(k.Brokers, k.controller) {
		return k.Brokers
	}
	return append(slices.Clone(k.Brokers), k.controller)
}

func (k *Kafka) addrs(listener string) []string {
	var addrs []string
	for _, broker := range k.Brokers {
		addrs = append(addrs, loopback(broker.ports[listener]))
	}
	return addrs
}

// Addr lists the brokers' direct addresses, separated by commas. No proxy stands in their way.
func (k *Kafka) Addr() string { return strings.Join(k.addrs(directListener), ",") }

// Listener returns the way to one of KafkaOptions.Listeners.
func (k *Kafka) Listener(name string) *Proxy { return k.proxies[name] }

// BehindListener lists the addresses that a listener is bound to, which the brokers do not advertise.
func (k *Kafka) BehindListener(name string) string { return strings.Join(k.addrs(name), ",") }

// LeaseLink waits for a link that nobody else uses. The brokers advertise the link's own addresses
// on it, so a client that starts there stays there, and the link's faults touch no other client.
func (k *Kafka) LeaseLink(ctx context.Context) (link *Proxy, release func(), err error) {
	if k.options.Links == 0 {
		return nil, nil, errors.New("the cluster has no links: set KafkaOptions.Links")
	}
	select {
	case link = <-k.freeLinks:
		return link, func() {
			link.Reset()
			link.Heal()
			k.freeLinks <- link
		}, nil
	case <-ctx.Done():
		return nil, nil, fmt.Errorf("waiting for a free link: %w", ctx.Err())
	}
}

// Java prepares a class, or a .java source file, to run with Kafka's jars on the classpath.
func (k *Kafka) Java(main string, args ...string) *exec.Cmd {
	tuning := []string{"-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	if k.options.FullSpeed {
		tuning = []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}
	}
	return exec.Command("java", slices.Concat(tuning, commonJVMArgs(k.classpath), k.options.JVMArgs, []string{main}, args)...)
}

func commonJVMArgs(classpath string) []string {
	return []string{
		"-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-cp", classpath,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
	}
}

// Close kills the cluster and removes its data.
func (k *Kafka) Close() {
	for _, node := range k.nodes() {
		node.Kill()
	}
	for _, proxy := range k.proxies {
		proxy.Close()
	}
	k.removeDir()
}
