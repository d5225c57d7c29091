package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tarn-db/tarn/cmd/tarn/output"
)

func isTerminal(end any) bool {
	file, ok := end.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// formatFlag is -o, checked as it is parsed.
type formatFlag string

func (f *formatFlag) String() string { return string(*f) }
func (f *formatFlag) Type() string   { return "format" }

func (f *formatFlag) Set(text string) error {
	*f = formatFlag(strings.ToLower(text))
	return output.Check(string(*f))
}

func addFormatFlag(command *cobra.Command) *formatFlag {
	format := new(formatFlag)
	command.Flags().VarP(format, "output", "o", strings.Join(output.Formats, ", ")+" (default table on a terminal, else csv)")
	offer(command, "output", output.Formats...)
	return format
}

func (a *app) newOutput(format formatFlag, schema *arrow.Schema) (output.Writer, error) {
	switch onTerminal := isTerminal(a.stdout); {
	case format == "" && onTerminal:
		format = "table"
	case format == "":
		format = "csv"
	case onTerminal && (format == "arrow" || format == "parquet"):
		return nil, badCallf("%s is a binary format. Send it to a file or a pipe", format)
	}
	return output.New(a.stdout, string(format), schema)
}

func addJSONFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report prints value as JSON, or else the lines that describe gives.
func (a *app) report(asJSON bool, value any, describe func(line func(cells ...any))) error {
	if asJSON {
		return a.printJSON(value)
	}
	return printLines(a.stdout, describe)
}

// printLines aligns the cells of the lines that describe gives.
func printLines(to io.Writer, describe func(line func(cells ...any))) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	describe(func(cells ...any) {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = fmt.Sprint(cell)
			if strings.ContainsFunc(texts[i], unicode.IsControl) {
				texts[i] = strconv.Quote(texts[i])
			}
		}
		_, _ = io.WriteString(w, strings.Join(texts, "\t")+"\n") // Flush reports a failure.
	})
	return w.Flush()
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
