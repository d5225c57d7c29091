package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/testing/released"
)

func describeCommand(command *cobra.Command) []string {
	lines := []string{command.CommandPath()}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		lines = append(lines, strings.Join([]string{command.CommandPath(), "--" + flag.Name, flag.Value.Type()}, " "))
		if flag.Shorthand != "" {
			lines = append(lines, command.CommandPath()+" -"+flag.Shorthand+" is --"+flag.Name)
		}
	})
	for _, verb := range command.Commands() {
		lines = append(lines, describeCommand(verb)...)
	}
	return lines
}

func TestVerbsFlagsAndOptionsKeepTheirPromises(t *testing.T) {
	lines := describeCommand(new(app).rootCommand())
	for _, engine := range []merge.Kind{merge.Last, merge.First, merge.Versioned, merge.Aggregate} {
		for option := range (&catalog.Definition{Format: "iceberg", Merge: merge.Config{Kind: engine}}).AllOptions() {
			lines = append(lines, "option "+option)
		}
	}
	released.Check(t, "commands.txt", lines, released.Everything)
}
