package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

func (a *app) pinCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pin [NAMESPACE]",
		Short: "Keep all the tables of a namespace readable as they are now",
		Long: fmt.Sprintf(`Keep all the tables of a namespace readable as they are now, and print the pin's id.

"tarn scan --at ID" reads a table at the pin. With a server, any Iceberg engine reads
the tables at the pin's catalog URL, so that a join sees them all at one moment.

A pin copies no rows, and survives restarts. Until it ends, gc keeps what it shows.
A namespace holds up to %d pins.`, api.MostPins),
		Example: `  pin=$(tarn pin)
  tarn scan orders --at "$pin"
  tarn pin sales --for 8h --json`,
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	term := command.Flags().String("for", "1h", "the pin's term: a `duration` of at most 7d")
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		lasts, err := catalog.ParseDuration(*term)
		if err != nil || lasts <= 0 {
			return badCallf("--for takes a duration such as 30m, 8h or 2d, not %q", *term)
		}
		pin, err := db.Pin(ctx, append(args, "")[0], tarn.PinOptions{Term: lasts})
		if err != nil {
			return err
		} else if *asJSON {
			return a.printJSON(pin)
		} else if _, err := fmt.Fprintln(a.stdout, pin.ID); err != nil {
			return err
		}
		a.notef("Pinned until %s. Read a table with tarn scan TABLE --at %s", pin.Expires.Format(time.RFC3339), pin.ID)
		switch {
		case pin.CatalogURL != "":
			a.notef("Iceberg engines read the tables from the REST catalog %s", pin.CatalogURL)
		case db.Served():
			a.notef("The pin has no catalog URL, since the server was started without an --http address.")
		default:
			a.notef("The pin has no catalog URL, since no server holds the folder. Start one with tarn serve, then run tarn connect ENGINE --at %s", pin.ID)
		}
		return nil
	})
	return command
}

func (a *app) unpinCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "unpin PIN",
		Short: "End a pin before its term does",
		Long: `End a pin before its term does, so that gc can remove what only it has kept.

Tarn's own scans that have begun go on. Other engines' queries at the pin may fail.`,
		Example:           `  tarn unpin "$pin"`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
			err := db.Unpin(ctx, args[0])
			if err == nil {
				a.notef("Released pin %s.", args[0])
			}
			return err
		}),
	}
}

// pinFlag is --at. It refuses an empty id, as from a variable that is not set, which would read the present.
type pinFlag struct{ id *string }

func (f pinFlag) Set(given string) error {
	*f.id = given
	_, err := api.ParsePinID(given)
	return err
}

func (f pinFlag) String() string { return *f.id }

func (pinFlag) Type() string { return "pin" }
