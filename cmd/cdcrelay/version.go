package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// version and commit are set by the build scripts, with -ldflags "-X main.version=v1.2.3 -X main.commit=…".
var version, commit string

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// currentBuild describes this binary from what was linked into it. Commit may be empty.
func currentBuild() build {
	current := build{Version: version, Commit: commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		current.Version = cmp.Or(version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				current.Commit = setting.Value
			}
		}
	}
	return current
}

// reportedBuild is currentBuild with the commit filled in, for printing.
func reportedBuild() build {
	current := currentBuild()
	if current.Commit == "" {
		current.Commit = cmp.Or(commitInClone(), "unknown")
	}
	return current
}

// commitInClone asks git which commit the clone that built this binary had checked out when the binary
// was written. It is needed because Go records no commit in a git worktree or under -buildvcs=false.
// It returns "" if the clone is not on this machine, or if -trimpath has removed its path.
func commitInClone() string {
	_, source, _, _ := runtime.Caller(0)
	binary, _ := os.Executable() // Stat reports a failure.
	info, err := os.Stat(binary)
	if err != nil || !filepath.IsAbs(source) {
		return ""
	}
	// Naming .git keeps git from answering for a repository that only encloses an unpacked archive.
	gitDir := filepath.Join(source, "../../../.git")
	out, err := exec.Command("git", "--git-dir", gitDir, "rev-parse", "--verify", "HEAD@{"+info.ModTime().Format(time.RFC3339)+"}").Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}

func (b build) String() string {
	return fmt.Sprintf("cdcrelay %s (commit %.12s, %s, %s)", b.Version, b.Commit, b.Go, b.Platform)
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version and commit",
		Example: "  cdcrelay version --json",
		Args:    cobra.NoArgs,
	}
	output := addJSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		current := reportedBuild()
		return output.print(current, func(w io.Writer) { fmt.Fprintln(w, current) })
	}
	return cmd
}
