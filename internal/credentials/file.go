// Package credentials reads secrets, certificates and tokens. It keeps none of them: each connection asks
// again, which is how a rotation takes effect.
//
// A *problem.Error from here means that the credentials cannot work as they are. Any other error is transient.
package credentials

import (
	"bytes"
	"errors"
	"os"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

// File is the path that a setting gives. Errors name the setting, because a secret is easily put in the path's place.
type File struct {
	Setting, Path string
}

// IsSet reports whether a path was given.
func (f File) IsSet() bool { return f.Path != "" }

func (f File) read() ([]byte, error) {
	info, err := os.Stat(f.Path)
	if err != nil {
		return nil, f.unreadable(err)
	}
	// A pipe would be empty at the second connection.
	if !info.Mode().IsRegular() || info.Size() > smallfile.MaxBytes {
		return nil, problem.New(problem.Setup, "--%s names a folder, a pipe or a very large file", f.Setting).
			WithFix("give the path of an ordinary file, which can be read again at each connection")
	}
	content, err := smallfile.Read(f.Path)
	if err != nil {
		return nil, f.unreadable(err)
	}
	return bytes.TrimPrefix(content, []byte("\uFEFF")), nil
}

func (f File) unreadable(err error) error {
	return problem.New(problem.Setup, "the file of --%s cannot be read: %v", f.Setting, errors.Unwrap(err)).
		WithFix("give the path of a file that the relay's user may read")
}

// Secret reads the file's one line. Spaces are part of the secret; a byte order mark and line ends are not.
func (f File) Secret() (string, error) {
	content, err := f.read()
	if err != nil {
		return "", err
	}
	secret := strings.Trim(string(content), "\r\n")
	var flaw string
	switch {
	case secret == "":
		flaw = "is empty"
	case strings.ContainsRune(secret, 0):
		flaw = "is UTF-16 or binary"
	case strings.ContainsAny(secret, "\r\n"):
		flaw = "has several lines"
	default:
		return secret, nil
	}
	return "", problem.New(problem.Setup, "the file of --%s %s", f.Setting, flaw).
		WithFix("save the value alone, on one line, as UTF-8")
}
