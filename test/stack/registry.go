package stack

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
)

const apicurioVersion = "3.3.3"

// Registry is an Apicurio Registry that keeps its schemas in memory.
type Registry struct {
	server
	// Client reaches it through its Confluent-compatible API.
	Client    *sr.Client
	addr      string
	removeDir func()
}

// StartRegistry starts an empty registry. On first use it fetches that from Maven Central, and a Java that is new enough for
// it from conda-forge.
func StartRegistry() (_ *Registry, err error) {
	jar, err := apicurioJar()
	if err != nil {
		return nil, err
	}
	javaBin, err := condaBin("java-21", "openjdk=21")
	if err != nil {
		return nil, err
	}
	var ports [2]int
	for i := range ports {
		if ports[i], err = FreePort(); err != nil {
			return nil, err
		}
	}
	dir, removeDir, err := TempDir("registry")
	if err != nil {
		return nil, err
	}
	r := &Registry{server: server{logPath: filepath.Join(dir, "log")}, addr: loopback(ports[0]), removeDir: removeDir}
	if r.Client, err = sr.NewClient(sr.URLs(RegistryURL(r.addr)), sr.HTTPClient(&http.Client{Timeout: startLimit})); err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(javaBin, "java"), "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true",
		"-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port="+strconv.Itoa(ports[0]),
		"-Dquarkus.management.host=127.0.0.1", "-Dquarkus.management.port="+strconv.Itoa(ports[1]), "-jar", jar)
	cmd.Dir = dir
	if err = r.launch(cmd, "KILL"); err == nil {
		err = r.await("the schema registry", func() error {
			_, err := r.Client.Subjects(context.Background())
			return err
		})
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Addr is the registry's host and port.
func (r *Registry) Addr() string { return r.addr }

// RegistryURL is the --registry-url of a Registry, or of a proxy for one, at this address.
func RegistryURL(addr string) string { return "http://" + addr + "/apis/ccompat/v7" }

// Close stops the registry and forgets its schemas.
func (r *Registry) Close() {
	if r.Running() {
		r.process.Kill()
	}
	r.removeDir()
}

func apicurioJar() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "cdcrelay", "apicurio-"+apicurioVersion)
	return filepath.Join(dir, "quarkus-run.jar"), installOnce(dir, func() error {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		cmd := exec.Command("mvn", "--batch-mode", "--quiet", "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:unpack",
			"-Dartifact=io.apicurio:apicurio-registry-app:"+apicurioVersion+":tar.gz:all", "-DoutputDirectory=.")
		cmd.Dir = dir
		return runTool(cmd)
	})
}

// confluentPackages are Confluent's deserializers, and protoc to make the classes that they read Protobuf into.
var confluentPackages = []string{"confluent-kafka[avro,json,protobuf,schemaregistry]==2.16.2", "grpcio-tools"}

// ConfluentPython returns a Python that has Confluent's deserializers, which it fetches from PyPI on first use.
func ConfluentPython() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	_, version, _ := strings.Cut(confluentPackages[0], "==")
	dir := filepath.Join(cache, "cdcrelay", "confluent-python-"+version)
	python := filepath.Join(dir, "bin", "python")
	return python, installOnce(dir, func() error {
		if err := runTool(exec.Command("python3", "-m", "venv", dir)); err != nil {
			return fmt.Errorf("run scripts/setup.sh registry: %w", err)
		}
		return runTool(exec.Command(python, append([]string{"-m", "pip", "install", "--quiet"}, confluentPackages...)...))
	})
}
