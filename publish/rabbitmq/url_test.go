package rabbitmq

import (
	"net"
	"reflect"
	"strings"
	"testing"

	"cdcrelay/internal/problem"
)

func TestURLsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]Endpoint{
		"amqp://rabbit":                     {Hosts: []string{"rabbit:5672"}, VirtualHost: "/"},
		" AMQPS://a, b:1/\r\n":              {TLS: true, Hosts: []string{"a:5671", "b:1"}, VirtualHost: "/"},
		"amqp://me:p%2Fs:s@word@[::1]/%2f":  {Hosts: []string{"[::1]:5672"}, VirtualHost: "/", User: "me", password: "p/s:s@word"},
		"amqp://me@10.0.0.1:5673/my%20shop": {Hosts: []string{"10.0.0.1:5673"}, VirtualHost: "my shop", User: "me"},
	} {
		if got, err := ParseURL(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v; want %+v", text, got, err, want)
		}
	}
}

var badURLs = []string{
	"hunter2", "http://me:hunter2@a", "amqp://me:hunter2@", "amqp://me:hunter2", "amqp://me:12/hunter2@a", "amqp://me:hunter2#@a",
	"amqp://me:hunter2?@a", "amqp://me:hunter2%@a", "amqp://me:hunter2@a:99999", "amqp://me:hunter2@a,,b", "amqp://a?password=hunter2",
	"amqp://me:hunter2@a,amqp://me:hunter2@b", "amqp://me:hunter2@a,me:hunter2@b",
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range badURLs {
		if _, err := ParseURL(text); problem.KindOf(err) != problem.Usage || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for _, text := range append(badURLs, "amqps://me:secret@a,[::1]:2/shop") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := ParseURL(text)
		if (err == nil) != (len(endpoint.Hosts) > 0) {
			t.Fatalf("got the hosts %q and the error %v", endpoint.Hosts, err)
		}
		for _, address := range endpoint.Hosts {
			if _, _, err := net.SplitHostPort(address); err != nil || strings.Contains(address, "@") {
				t.Fatalf("got the host %q", address)
			}
		}
	})
}
