package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

// demoStep is a real call of the command line, with what to say before it.
type demoStep struct {
	say   string
	args  []string
	input string
}

var demoSteps = []demoStep{
	{
		say:  "Load a CSV. The table is made from it, and the write ends with an Iceberg commit.",
		args: []string{"upsert", "orders", "-", "--key", "id"},
		input: `id,item,zip,status,total
1,kettle,00501,open,34.50
2,lamp,10001,open,18.00
3,desk,60614,open,240.00
4,chair,94110,open,89.90
5,rug,73301,open,120.25
`,
	},
	{
		say:  "Change order 2, and add order 6 and change it at once. Keep this out of the lake for now.",
		args: []string{"upsert", "orders", "-", "--no-tier"},
		input: `id,item,zip,status,total
2,lamp,10001,shipped,18.00
6,shelf,02139,open,55.00
6,shelf,02139,paid,55.00
`,
	},
	{args: []string{"delete", "orders", "--where", "item = 'chair'", "--no-tier"}},
	{
		say:  "The changelog has both images of each change, and the RowId of the version that it replaces.",
		args: []string{"changes", "orders", "--from", "5", "-o", "table"},
	},
	{
		say:  "So Tarn knows which rows are dead: two positions in the Parquet file, and one row of the changelog.",
		args: []string{"dv", "orders", "--all-files"},
	},
	{
		say:  "A read applies those masks. It is fresh, and compares no keys.",
		args: []string{"scan", "orders", "-o", "table"},
	},
	{
		say:  "A round commits the new rows and a deletion vector together. The old file is not rewritten.",
		args: []string{"tier", "orders"},
	},
	{args: []string{"files", "orders"}},
}

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "demo",
		Short:             "Take a small table through the whole design, in a temporary folder",
		Example:           "  tarn demo",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.does(func(ctx context.Context, _ []string) (err error) {
			if a.dir, err = os.MkdirTemp("", "tarn-demo-"); err != nil {
				return err
			}
			a.lake = filepath.Join(a.dir, "lake") // The user's own lake stays out of it.
			for _, step := range demoSteps {
				if err := a.showStep(ctx, step); err != nil {
					return err
				}
			}
			return a.withTable(ctx, "orders", func(table *tarn.Table) error { return a.showOtherEngines(ctx, table) })
		}),
	}
}

func (a *app) showStep(ctx context.Context, step demoStep) error {
	var shown strings.Builder
	if step.say != "" {
		fmt.Fprintf(&shown, "# %s\n", step.say)
	}
	shown.WriteString("$ tarn")
	for _, arg := range step.args {
		if strings.Contains(arg, " ") {
			arg = strconv.Quote(arg)
		}
		shown.WriteString(" " + arg)
	}
	if step.input != "" {
		fmt.Fprintf(&shown, " <<EOF\n%sEOF", step.input)
	}
	shown.WriteString("\n")
	status := run(ctx, append([]string{"--dir", a.dir, "--lake", a.lake}, step.args...), strings.NewReader(step.input), &shown, &shown)
	if _, err := fmt.Fprintln(a.stdout, shown.String()); err != nil || status == 0 {
		return err
	}
	return fmt.Errorf("the demo's %s failed", step.args[0])
}

func (a *app) showOtherEngines(ctx context.Context, table *tarn.Table) error {
	status, err := table.Status(ctx)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(a.stdout, `# The lake table is plain Iceberg, format version 3. In Python, with pyiceberg:
from pyiceberg.table import StaticTable
print(StaticTable.from_metadata(%q).scan().to_arrow())

# In Spark, with Iceberg's runtime:
spark.read.format("iceberg").load(%q).show()

# The folder is yours to try things in, and to delete:
tarn --dir %q status orders
`, status.MetadataLocation, status.LakeLocation, a.dir)
	return err
}
