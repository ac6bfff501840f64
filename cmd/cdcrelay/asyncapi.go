package main

import (
	"os"

	"github.com/spf13/cobra"

	"cdcrelay/internal/asyncapi"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
)

func newAsyncAPICommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "asyncapi",
		Short:       "Print an AsyncAPI 3 document of what the relay publishes",
		Annotations: showSettings("config", "database-url", "table", "brokers", "topic"),
		Long: `Print an AsyncAPI 3 document with Kafka or AMQP bindings, as YAML. Servers and security come from the
settings. Topics, types and header names come from a sample of the outbox, which never reads a key
or a payload. The broker is not contacted, and no password is needed for it. With --value-format registry,
each payload's schema is the latest version of its subject.

With --no-sample it needs no database, and only the settings and the schemas can change the output.`,
		Example: `  cdcrelay asyncapi --schemas schemas > asyncapi.yaml
  cdcrelay asyncapi --schemas schemas --no-sample | diff asyncapi.yaml -`,
		Args: cobra.NoArgs,
	}
	var info asyncapi.Info
	flags := cmd.Flags()
	folder := flags.String("schemas", "", "a `folder` with a JSON Schema for each type's payload, named TYPE.json")
	noSample := flags.Bool("no-sample", false, "leave the outbox unread")
	flags.StringVar(&info.Title, "title", "", "the document's `title` (default: from the table's name)")
	flags.StringVar(&info.Version, "api-version", "1.0.0", "the contract's own `version`")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if kafka := app.config.Kafka; kafka.Mechanism == credentials.OAuthBearer && kafka.TokenURL == "" {
			return problem.New(problem.Usage, "AsyncAPI cannot describe OAuth without its token server").WithFix("set --kafka-oauth-token-url")
		}
		var schemas asyncapi.Schemas
		if *folder != "" {
			if schemas, err = asyncapi.LoadSchemas(os.DirFS(*folder)); err != nil {
				return err
			}
		}
		var sample asyncapi.Sample
		if !*noSample {
			if sample, err = asyncapi.TakeSample(cmd.Context(), app.config, app.log); err != nil {
				return err
			}
		}
		if app.config.Registry != nil {
			if err := schemas.AddRegistered(cmd.Context(), app.config, sample, app.log); err != nil {
				return err
			}
		}
		document, err := asyncapi.Build(app.config, info, sample, schemas)
		if err != nil {
			return err
		}
		if output.json {
			return output.print(document, nil)
		}
		return document.WriteYAML(cmd.OutOrStdout())
	}
	return cmd
}
