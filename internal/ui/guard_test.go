package ui

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyTheLinksHolderGetsIn(t *testing.T) {
	const style = "/SECRET/assets/console.css"
	for _, c := range []struct {
		name, address, header, value string
		admitted                     bool
	}{
		{"the link", "127.0.0.1:81" + style, "Sec-Fetch-Site", "none", true},
		{"its own page", "127.0.0.1:81" + style, "Origin", "http://127.0.0.1:81", true},
		{"a forwarded port", "LocalHost:9000" + style, "Sec-Fetch-Site", "same-origin", true},
		{"IPv6", "[::1]:81" + style, "Accept", "*/*", true},
		{"no token", "127.0.0.1:81/assets/console.css", "Accept", "*/*", false},
		{"the root", "127.0.0.1:81/", "Accept", "*/*", false},
		{"a part of the token", "127.0.0.1:81/SECRE/", "Accept", "*/*", false},
		{"more than the token", "127.0.0.1:81/SECRETS/", "Accept", "*/*", false},
		{"a rebound name", "localhost.example:81" + style, "Sec-Fetch-Site", "same-origin", false},
		{"another site", "127.0.0.1:81" + style, "Sec-Fetch-Site", "cross-site", false},
		{"another port", "127.0.0.1:81" + style, "Sec-Fetch-Site", "same-site", false},
		{"another port in an old browser", "127.0.0.1:81" + style, "Origin", "http://127.0.0.1:82", false},
		{"a sandboxed frame", "127.0.0.1:81" + style, "Origin", "null", false},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+c.address, nil), httptest.NewRecorder()
		request.Header.Set(c.header, c.value)
		mux := http.NewServeMux()
		new(console).route(mux, "/SECRET/")
		guard("SECRET", mux).ServeHTTP(response, request)

		if c.admitted && response.Code != http.StatusOK || !c.admitted && response.Code != http.StatusForbidden {
			t.Errorf("%s: got %d", c.name, response.Code)
		}
		header := response.Header()
		if strings.Contains(response.Body.String(), "SECRET") || header.Get("Set-Cookie") != "" || header.Get("Referrer-Policy") != "same-origin" {
			t.Errorf("%s: the token can leak: %v", c.name, header)
		}
		if policy := header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: the policy is %q", c.name, policy)
		}
	}
}
