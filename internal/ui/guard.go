package ui

import (
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

var safetyHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	// The address holds the token. With no-referrer, the console's own forms would send "Origin: null".
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
	"X-Content-Type-Options":       "nosniff",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
}

// guard lets a request through only if its path begins with the token. A cookie would be sent to the host's other ports too.
func guard(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range safetyHeaders {
			w.Header().Set(name, value)
		}
		given, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case !isFixedHost(r.Host):
			http.Error(w, "The console answers only to localhost or an IP address.", http.StatusForbidden)
		case isCrossSite(r):
			http.Error(w, "Another site sent this request. Paste the console's link into the address bar instead.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1:
			http.Error(w, "Open the link that `cdcrelay ui` printed. Each start prints a new one.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isFixedHost accepts only localhost or an IP address, which rules out DNS rebinding. Any port will do, since it may be forwarded.
func isFixedHost(hostAndPort string) bool {
	host := (&url.URL{Host: hostAndPort}).Hostname()
	_, err := netip.ParseAddr(host)
	return err == nil || strings.EqualFold(host, "localhost")
}

// isCrossSite reports whether another site or port sent the request. Unlike http.CrossOriginProtection, it covers reads too.
func isCrossSite(r *http.Request) bool {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	return site != "" && site != "none" && site != "same-origin" || origin != "" && origin != "http://"+r.Host
}
