// Tarn keeps primary-key tables in a lakehouse.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/source"
)

// The exit statuses.
const (
	exitFailed   = 1
	exitBadCall  = 2
	exitNotFound = 3
	exitInDoubt  = 4
)

var errKeyNotFound = errors.New("no row has that key")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once, which is as safe as a crash.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(protectNegativeValues(args))
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	isWrite := command.Flags().Lookup("id") != nil
	switch {
	case a.committed != "":
		err = errs.Written(err, a.committed)
	case isWrite && a.started && !a.streamed && !errors.Is(err, tarn.ErrInDoubt):
		err = errs.Unwritten(err)
	}
	message := sentence(strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	if cause := context.Cause(ctx); cause != nil {
		message = strings.ReplaceAll(message, cause.Error(), "interrupted")
	}
	if strings.Contains(message, "\n") && strings.HasSuffix(message, errs.NothingWritten) {
		message += "."
	}
	if strings.Contains(message, syscall.EMFILE.Error()) {
		message += " Each bucket keeps about 25 files open: raise the limit with ulimit -n."
	}
	status := exitFailed
	switch {
	case errors.Is(err, errKeyNotFound), errors.Is(err, errNotCommitted):
		status = exitNotFound
	case errors.Is(err, tarn.ErrInDoubt):
		status = exitInDoubt
	case a.committed != "": // The classes below promise that nothing was written.
	case !a.started:
		status = exitBadCall
		message += fmt.Sprintf("\nSee '%s --help'.", command.CommandPath())
	case errors.Is(err, tarn.ErrInvalid), errors.Is(err, tarn.ErrNotFound), errors.Is(err, tarn.ErrExists):
		status = exitBadCall
		if bad, isRow := errors.AsType[*source.RowError](err); isRow && bad.IsBadValue() && command.Flags().Lookup("rejects") != nil {
			message += "\nMend the row, or write the others with --on-error skip --rejects FILE."
		}
	}
	a.notef("tarn: %s", message)
	return status
}

// followedBy adds a sentence. A message of several lines may end with a command to paste, so there it starts a line.
func followedBy(message, next string) string {
	if strings.Contains(message, "\n") {
		return message + "\n" + next
	}
	return message + " " + next
}

func sentence(message string) string {
	message = strings.TrimSpace(message)
	if strings.HasSuffix(message, ".") || strings.HasSuffix(message, "?") || strings.Contains(message, "\n") {
		return message
	}
	return message + "."
}
