package credentials

import (
	"net/http"
	"strings"
)

// Registry holds the TLS and login settings for a schema registry. The zero value has no login, and trusts the system's roots.
type Registry struct {
	// Username goes with PasswordFile for a basic login, and TokenFile holds a bearer token.
	Username                string
	PasswordFile, TokenFile File
	TLSFiles
}

// Authorize adds the login to a request, from what the files hold now.
func (r Registry) Authorize(request *http.Request) error {
	switch {
	case r.TokenFile.IsSet():
		token, err := r.TokenFile.Secret()
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
		return err
	case r.PasswordFile.IsSet():
		password, err := r.PasswordFile.Secret()
		request.SetBasicAuth(r.Username, password)
		return err
	}
	return nil
}
