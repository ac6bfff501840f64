//go:build validators

package deploy

import (
	"bytes"
	"errors"
	"io"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"cdcrelay/internal/config"
	"cdcrelay/test/stack"
)

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type securityContext struct {
	NonRoot  bool `yaml:"runAsNonRoot"`
	ReadOnly bool `yaml:"readOnlyRootFilesystem"`
}

// workload is what the tests look at in a Deployment or a Job.
type workload struct {
	Kind     string
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		Replicas int
		Template struct {
			Spec struct {
				Security securityContext `yaml:"securityContext"`
				Volumes  []struct {
					Name   string
					Secret struct {
						Name string `yaml:"secretName"`
					}
					Projected struct {
						Sources []struct{ Secret struct{ Name string } }
					}
				}
				Containers []struct {
					Args   []string
					Mounts []struct {
						Name string
						Path string `yaml:"mountPath"`
					} `yaml:"volumeMounts"`
					Env       []struct{ Name, Value string }
					Security  securityContext `yaml:"securityContext"`
					Liveness  probe           `yaml:"livenessProbe"`
					Readiness probe           `yaml:"readinessProbe"`
				}
			}
		}
	}
}

// settings are what the relay makes of the container's variables.
func (w workload) settings(t *testing.T) config.Config {
	t.Helper()
	var environ []string
	for _, variable := range w.Spec.Template.Spec.Containers[0].Env {
		environ = append(environ, variable.Name+"="+withoutCAFile(variable.Value))
	}
	return loadSettings(t, environ)
}

func (w workload) secrets() (names []string) {
	for _, source := range w.Spec.Template.Spec.Volumes[0].Projected.Sources {
		names = append(names, source.Secret.Name)
	}
	return names
}

// secretOf returns the one Secret that is mounted where the file lies, or "".
func (w workload) secretOf(file string) string {
	pod := w.Spec.Template.Spec
	for _, mount := range pod.Containers[0].Mounts {
		for _, volume := range pod.Volumes {
			if volume.Name == mount.Name && mount.Path == path.Dir(file) {
				return volume.Secret.Name
			}
		}
	}
	return ""
}

// withoutCAFile takes out the one file that loading the settings opens.
func withoutCAFile(text string) string {
	return regexp.MustCompile(`sslrootcert=\S+`).ReplaceAllString(text, "sslrootcert=system")
}

func loadSettings(t *testing.T, environ []string) config.Config {
	t.Helper()
	flags := pflag.NewFlagSet("cdcrelay", pflag.ContinueOnError)
	config.AddFlags(flags)
	loaded, err := config.Load(flags, environ)
	if err != nil || !loaded.HasBrokers() {
		t.Fatalf("%q give no destination: %v", environ, err)
	}
	return loaded
}

func helm(t *testing.T, verb string, flags ...string) ([]byte, error) {
	t.Helper()
	program, err := stack.Helm()
	if err != nil {
		t.Fatal(err)
	}
	return exec.Command(program, append([]string{verb, "helm/cdcrelay", "--values", "helm/example-values.yaml"}, flags...)...).CombinedOutput()
}

func render(t *testing.T, flags ...string) map[string]workload {
	t.Helper()
	out, err := helm(t, "template", flags...)
	byKind := map[string]workload{}
	for decoder := yaml.NewDecoder(bytes.NewReader(out)); err == nil; {
		var next workload
		err = decoder.Decode(&next)
		byKind[next.Kind] = next
	}
	if !errors.Is(err, io.EOF) {
		t.Fatalf("%v\n%s", err, out)
	}
	return byKind
}

func TestHelmAcceptsTheChart(t *testing.T) {
	if out, err := helm(t, "lint", "--strict"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestChartRunsAHardenedPairAfterInit(t *testing.T) {
	rendered := render(t)
	relay, hook := rendered["Deployment"], rendered["Job"]
	for _, w := range []workload{relay, hook} {
		if pod := w.Spec.Template.Spec; !pod.Security.NonRoot || !pod.Containers[0].Security.ReadOnly {
			t.Errorf("the %s may run as root, or write to its image", w.Kind)
		}
		if retention := w.settings(t).Retention; retention == nil || *retention != 7*24*time.Hour {
			t.Errorf("the %s has the retention %v", w.Kind, retention)
		}
	}
	container := relay.Spec.Template.Spec.Containers[0]
	if relay.Spec.Replicas != 2 || container.Liveness.HTTPGet.Path != "/healthz" || container.Readiness.HTTPGet.Path != "/readyz" {
		t.Errorf("the Deployment is %+v", relay)
	}
	if settings := relay.settings(t); !settings.RecoverOnSlotLoss || len(settings.AllowTopics) != 2 || !strings.Contains(settings.DatabaseURL, "relay@") {
		t.Errorf("the relay's settings are %+v", settings)
	}
	if !slices.Equal(relay.secrets(), []string{"shop-relay", "postgres-ca", "kafka-relay"}) || !slices.Contains(hook.secrets(), "shop-owner") {
		t.Errorf("the relay sees %q, and the hook %q", relay.secrets(), hook.secrets())
	}
	if hook.Metadata.Annotations["helm.sh/hook"] != "pre-install,pre-upgrade" || !strings.Contains(hook.settings(t).DatabaseURL, "shop_owner@") ||
		!slices.Equal(hook.Spec.Template.Spec.Containers[0].Args, []string{"init", "--no-slot", "--grant-to", "relay"}) {
		t.Errorf("the Job is %+v", hook)
	}
}

func TestSecretsWithTheSameKeyAreAllUsable(t *testing.T) {
	rendered := render(t)
	for kind, want := range map[string][]string{"Deployment": {"shop-relay", "kafka-relay"}, "Job": {"shop-owner", "kafka-relay"}} {
		var got []string
		for _, variable := range rendered[kind].Spec.Template.Spec.Containers[0].Env {
			if path.Base(variable.Value) == "password" {
				got = append(got, rendered[kind].secretOf(variable.Value))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the %s reads its passwords from %q, want %q", kind, got, want)
		}
	}
}

func TestChartTakesSettingsAsTheFileDoes(t *testing.T) {
	rendered := render(t, "--set", "retention=none,init.enabled=false,settings.key_column=,settings.cloudevents=false,settings.on_slot_loss=stop")
	got := rendered["Deployment"].settings(t)
	if got.Retention != nil || got.Routing.KeyColumn != "" || got.Routing.CloudEvents || got.RecoverOnSlotLoss {
		t.Errorf("got %+v", got)
	}
	if _, hooked := rendered["Job"]; hooked {
		t.Error("init is switched off, and still runs")
	}
}

// withoutKafka takes the example's destination away.
const withoutKafka = "settings.brokers=null,settings.kafka-sasl=null,settings.kafka-username=null,settings.kafka-password-file=null,"

func TestChartTakesRabbitMQInKafkasPlace(t *testing.T) {
	for kind, rendered := range render(t, "--set", withoutKafka+`settings.rabbitmq-url=amqps://relay@rabbit-1:5671\,rabbit-2:5671/shop,settings.exchange=events`) {
		if kind != "Deployment" && kind != "Job" {
			continue
		}
		got := rendered.settings(t)
		if endpoint, err := got.RabbitMQ.Endpoint(); err != nil || len(endpoint.Hosts) != 2 || got.RequireBrokers() != nil {
			t.Errorf("the %s has %+v: %v", kind, got.RabbitMQ, err)
		}
	}
}

func TestChartRefusesUnsafeOrIncompleteValues(t *testing.T) {
	for value, mention := range map[string]string{
		"retention=":                "choose a retention",
		"image=":                    "Dockerfile",
		"replicaCount=3":            "replicaCount",
		"settings.brokers=":         "settings.brokers",
		"settings.retention=1d":     "top level",
		"settings.kafka-password=x": "holds a password",
		"init.settings.database-url=postgres://owner:x@db/shop":        "holds a password",
		"settings.rabbitmq-url=amqp://rabbit,settings.exchange=events": "one destination",
		withoutKafka + "settings.rabbitmq-url-file=/secrets/url":       "settings.exchange",
		withoutKafka + "settings.rabbitmq-url=amqp://relay:x@rabbit":   "rabbitmq-password-file",
	} {
		if out, err := helm(t, "template", "--set", value); err == nil || !strings.Contains(string(out), mention) {
			t.Errorf("%s: %v\n%.300s", value, err, out)
		}
	}
}
