package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func helpOf(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := newRootCommand(newApp())
	root.SetOut(&out)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		t.Fatalf("cdcrelay %q: %v", args, err)
	}
	return out.String()
}

func listsFlag(help, name string) bool {
	return regexp.MustCompile(`(?m)^ +(-\w, )?--` + name + ` `).MatchString(help)
}

func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if !child.IsAdditionalHelpTopicCommand() {
			all = append(all, allCommands(child)...)
		}
	}
	return all
}

func TestEachHelpIsShortAndHasItsFlagsAndExamples(t *testing.T) {
	const maxLines = 40
	for _, cmd := range allCommands(newRootCommand(newApp())) {
		t.Run(cmd.CommandPath(), func(t *testing.T) {
			help := helpOf(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
			if lines := strings.Count(help, "\n"); lines > maxLines {
				t.Errorf("the help has %d lines, want at most %d:\n%s", lines, maxLines, help)
			}
			if !cmd.HasSubCommands() && !strings.Contains(help, "\nExamples:\n") {
				t.Error("the help has no examples")
			}
			wanted := strings.Fields(cmd.Annotations[shownSettings])
			cmd.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) { wanted = append(wanted, flag.Name) })
			if path := strings.Fields(cmd.CommandPath()); len(path) > 1 && !slices.Contains(commandsWithoutSettings, path[1]) {
				wanted = append(wanted, "database-url")
			}
			for _, name := range wanted {
				if !listsFlag(help, name) {
					t.Errorf("the help does not list --%s", name)
				}
			}
		})
	}
}

func TestEverySettingIsListedAndAcceptedByEveryCommand(t *testing.T) {
	help, root := helpOf(t, "help", "settings"), newRootCommand(newApp())
	root.PersistentFlags().VisitAll(func(setting *pflag.Flag) {
		if !listsFlag(help, setting.Name) {
			t.Errorf("help settings does not list --%s", setting.Name)
		}
		for _, cmd := range allCommands(root) {
			if cmd.Flag(setting.Name) != setting {
				t.Errorf("%s does not take the setting --%s", cmd.CommandPath(), setting.Name)
			}
		}
	})
}
