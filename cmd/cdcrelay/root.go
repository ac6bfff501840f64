package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

// app holds what the commands share. Its config is empty until load has run, just before a command's RunE.
type app struct {
	config config.Config
	// fleet is loaded in place of config if the command was given --fleet.
	fleet []config.Member
	log   *slog.Logger

	logLevel slog.LevelVar
	// parsed is set once cobra has accepted the command line. Any earlier error is one of usage.
	parsed bool
}

func newApp() *app {
	app := &app{}
	options := &slog.HandlerOptions{Level: &app.logLevel}
	if isTerminal(os.Stderr) {
		app.log = slog.New(slog.NewTextHandler(os.Stderr, options))
	} else {
		app.log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return app
}

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:         "cdcrelay",
		Short:       "Relay a Postgres outbox table to Kafka or RabbitMQ",
		Annotations: showSettings("config"),
		Long: `cdcrelay publishes the inserts into a Postgres outbox to Kafka or RabbitMQ, in commit order for each key.
"cdcrelay help settings" lists the settings, which can be flags, variables or a YAML file.`,
		Example: `  export CDCRELAY_DATABASE_URL=postgres://relay@localhost/shop
  cdcrelay init && cdcrelay run --brokers localhost:9092`,
		Version:           cmp.Or(version, "devel"), // Any text here gives the command --version.
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return app.load(cmd) },
	}
	cobra.AddTemplateFunc("build", reportedBuild)
	root.SetVersionTemplate("{{build}}\n")
	config.AddFlags(root.PersistentFlags())
	root.AddCommand(
		newInitCommand(app),
		newRunCommand(app),
		newReplayCommand(app),
		newRecoverCommand(app),
		newSpoolCommand(app),
		newReleaseCommand(app),
		newDLQCommand(app),
		newDoctorCommand(app),
		newStatusCommand(app),
		newUICommand(app),
		newVerifyCommand(app),
		newTraceCommand(app),
		newEraseCommand(app),
		newTeardownCommand(app),
		newImportCommand(),
		newAsyncAPICommand(app),
		newVersionCommand(),
		newSettingsTopic(),
	)
	shortenHelp(root)
	return root
}

// withSubcommands makes cmd a group that prints its help when run by itself. It has to be runnable,
// because cobra would otherwise answer a mistyped subcommand with the help and exit code 0.
func withSubcommands(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

// commandsWithoutSettings do not load the settings, so that they work even while those are wrong.
var commandsWithoutSettings = []string{"version", "import", "help", "completion", cobra.ShellCompRequestCmd}

// load runs before every command. It finishes checking the command line and then loads the settings.
func (a *app) load(cmd *cobra.Command) (err error) {
	// Cobra would check these only after this hook. By then parsed is set, and a missing flag would exit 1, not 2.
	if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return err
	}
	a.parsed = true
	if path := strings.Fields(cmd.CommandPath()); len(path) > 1 && slices.Contains(commandsWithoutSettings, path[1]) {
		return nil
	}
	if cmd.Flags().Changed("fleet") {
		return a.loadFleet(cmd)
	}
	if a.config, err = config.Load(cmd.Root().PersistentFlags(), os.Environ()); err != nil {
		return err
	}
	tuneMemory(a.config.Compression)
	a.logLevel.Set(a.config.LogLevel)
	return nil
}

// execute runs the command line, reports any error, and returns the exit code.
func (a *app) execute(ctx context.Context, root *cobra.Command) int {
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	if !a.parsed && problem.KindOf(err) == 0 {
		err = usageProblem(cmd, err)
	}
	a.report(err)
	if problem.KindOf(err) == problem.Usage {
		return exitUsage
	}
	return exitFailure
}

// connectionString matches from a misplaced URL or password to the end of cobra's message, which
// repeats the arguments that it rejects.
var connectionString = regexp.MustCompile(`(?is)(://|password\s*=).*`)

// usageProblem turns cobra's complaint about the command line into a problem with a fix and no secret.
func usageProblem(cmd *cobra.Command, err error) error {
	cause := connectionString.ReplaceAllString(err.Error(), "$1…")
	cause, suggestions, _ := strings.Cut(cause, "\n\nDid you mean this?")
	near := strings.Join(strings.Fields(suggestions), " or ")
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if name := config.NearMiss(unknown.GetSpecifiedName(), names); name != "" {
			near = "--" + name
		}
	}
	usage := problem.New(problem.Usage, "%s", cause)
	if near != "" {
		return usage.WithFix("did you mean %s?", near)
	}
	return usage.WithFix("see `%s --help`", cmd.CommandPath())
}

// report prints the error that ends the command: as plain lines on a terminal, and as a log record elsewhere.
func (a *app) report(err error) {
	cause, fix := err.Error(), ""
	if found, ok := errors.AsType[*problem.Error](err); ok {
		// Print the fix by itself, but keep the context that wrapping errors have put around the cause.
		cause, fix = strings.Replace(cause, found.Error(), found.Cause, 1), found.Fix
	}
	switch {
	case isTerminal(os.Stderr):
		fmt.Fprintln(os.Stderr, "Error:", printable(cause))
		if fix != "" {
			fmt.Fprintln(os.Stderr, "Fix:", printable(fix))
		}
	case fix == "":
		a.log.Error(cause)
	default:
		a.log.Error(cause, "fix", fix)
	}
}
