package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cdcrelay/internal/config"
)

const shownSettings = "settings"

// showSettings returns the annotation that names the settings in the help of a command and of its
// subcommands. It changes only the help: every command accepts every setting.
func showSettings(names ...string) map[string]string {
	return map[string]string{shownSettings: strings.Join(names, " ")}
}

// shortenHelp makes each command's help list only the settings that the command names in showSettings.
// The others are hidden only while the help is printed, so that shell completion still offers them.
func shortenHelp(root *cobra.Command) {
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Global Flags:", `Main settings ("cdcrelay help settings" lists them all):`, 1))
	printHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		top := cmd
		for top.HasParent() && top.Parent() != root {
			top = top.Parent()
		}
		shown := strings.Fields(top.Annotations[shownSettings])
		root.PersistentFlags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains(shown, flag.Name) })
		printHelp(cmd, args)
	})
}

// newSettingsTopic is `cdcrelay help settings`. Cobra treats a command that cannot run as a help topic.
func newSettingsTopic() *cobra.Command {
	topic := &cobra.Command{Use: "settings", Short: "All the settings, in groups"}
	topic.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		fmt.Fprintln(cmd.OutOrStdout(), `Every command accepts every setting. Each is a flag, a variable (--database-url is
CDCRELAY_DATABASE_URL) and a key in the YAML file given by --config. A flag wins over a
variable, and a variable over the file.`)
		config.PrintSettings(cmd.OutOrStdout())
	})
	return topic
}
