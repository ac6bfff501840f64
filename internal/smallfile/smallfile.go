// Package smallfile reads the files that users name: settings, schemas and credentials. All of them are small,
// so a huge or endless one is a mistake, and is refused before it fills memory.
package smallfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// MaxBytes is far more than any such file needs.
const MaxBytes = 4 << 20

// ErrTooLarge is the error for a file of more than MaxBytes.
var ErrTooLarge = errors.New("it is larger than 4 MiB")

// ReadAll is io.ReadAll for at most MaxBytes.
func ReadAll(file io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if len(content) > MaxBytes {
		return nil, ErrTooLarge
	}
	return content, err
}

// Read is os.ReadFile for at most MaxBytes. Its error is a *fs.PathError.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file)
	if errors.Is(err, ErrTooLarge) {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return content, err
}

// TooLarge checks a file that a library is about to read without a limit. It does not open a pipe, which can
// be read only once, and leaves a missing or unreadable file for the library to report.
func TooLarge(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	if info.Mode()&fs.ModeDevice != 0 {
		_, err := Read(path) // A device has no size, and /dev/null is a usual way to say "none".
		return errors.Is(err, ErrTooLarge)
	}
	return info.Size() > MaxBytes
}
