//go:build servers && long

package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

func TestAnUnpackedArchiveRelays(t *testing.T) {
	t.Parallel()
	dist, elsewhere := t.TempDir(), t.TempDir()
	inFolder := func(dir, program string, args ...string) string {
		t.Helper()
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s %q: %v\n%s", program, args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	name := "cdcrelay_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	inFolder("../..", "make", "dist", "VERSION=v1.2.3", "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	inFolder(dist, "shasum", "-c", "cdcrelay_v1.2.3_checksums.txt")
	inFolder(elsewhere, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	unpacked := filepath.Join(elsewhere, name)
	inFolder(unpacked, "bash", "-ec", "source completions/cdcrelay.bash; complete -p cdcrelay")
	if built := inFolder(unpacked, "go", "version", "-m", "cdcrelay"); !strings.Contains(built, "CGO_ENABLED=0") {
		t.Errorf("the binary may need a C library:\n%s", built)
	}

	r := New(t, Options{})
	r.Binary = func() (string, error) { return filepath.Join(unpacked, "cdcrelay"), nil }
	r.MustExit(0, []string{"v1.2.3", inFolder(".", "git", "rev-parse", "--short=12", "HEAD")}, "version")
	r.MustRun("init")
	r.StartRelay()
	r.InsertMany(Load{Rows: 100, Keys: 5})
	r.Complete()
}
