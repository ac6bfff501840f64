package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"cdcrelay/internal/debezium"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import", Short: "Make the relay's settings from another tool's"}
	return withSubcommands(cmd, newImportDebeziumCommand())
}

func newImportDebeziumCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "debezium CONNECTOR",
		Short: "Print the YAML settings that publish what a Debezium outbox connector does",
		Long: `Print a YAML file for --config, under which the relay takes over from a Debezium connector and
writes the records that it wrote. CONNECTOR is a file, or - for standard input, with the connector's
JSON or properties, a curl command that sends the JSON, a Strimzi KafkaConnector, or the properties
of a Debezium Server that writes to Kafka or RabbitMQ. They are also found inside a ConfigMap, a Compose file,
an .http file or Markdown.

The file's comments account for every option. An option that the relay cannot match is refused.
Secrets are not printed, and nothing is contacted.`,
		Example: `  cdcrelay import debezium outbox.json --worker connect-distributed.properties > relay.yaml
  curl -s localhost:8083/connectors/outbox | cdcrelay import debezium - --worker worker.properties`,
		Args: cobra.ExactArgs(1),
	}
	workerPath := cmd.Flags().String("worker", "", "the `file` with the worker's properties, or its Strimzi KafkaConnect")
	number := cmd.Flags().Int("connector", 0, "which outbox connector to import from a file with several, as its `number` from 1")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		connector, err := readImported(args[0], func(content []byte) (debezium.Options, error) { return debezium.ReadConnector(content, *number) })
		if err != nil {
			return err
		}
		var worker debezium.Options
		if *workerPath != "" {
			if worker, err = readImported(*workerPath, debezium.ReadWorker); err != nil {
				return err
			}
		}
		file, err := debezium.Translate(connector, worker)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(file)
		}
		return err
	}
	return cmd
}

func readImported(path string, parse func([]byte) (debezium.Options, error)) (debezium.Options, error) {
	content, err := readFileOrStdin(path)
	if err != nil {
		return nil, problem.New(problem.Usage, "cannot read the configuration: %v", err).WithFix("give the path of a connector's or a worker's file")
	}
	options, err := parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return options, nil
}

func readFileOrStdin(path string) ([]byte, error) {
	if path == "-" {
		return smallfile.ReadAll(os.Stdin)
	}
	return smallfile.Read(path)
}
