package tarn

import (
	"context"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// VerifyOptions changes how [DB.Verify] runs.
type VerifyOptions struct {
	// Progress, unless it is nil, is given a line for people as each check begins.
	Progress func(line string)
}

// Finding is one thing that is wrong with a table.
type Finding struct {
	// Part is "lake", "changelog", "kv", "index", "rowpos", "checkpoint" or "table".
	Part string `json:"part"`
	Text string `json:"text"`
}

// Verify checks a table's parts against one another, and changes nothing. It works
// on a table that cannot be opened. An error means that the checks could not be finished.
func (db *DB) Verify(ctx context.Context, name string, options VerifyOptions) ([]Finding, error) {
	findings := []Finding{}
	err := receive(ctx, db.control.Verify, &tarnv1.VerifyRequest{Table: name}, func(r *tarnv1.VerifyResponse) {
		if f := r.GetFinding(); f != nil {
			findings = append(findings, Finding{Part: f.GetPart(), Text: f.GetText()})
		} else if options.Progress != nil && r.GetProgress() != "" {
			options.Progress(r.GetProgress())
		}
	})
	return findings, err
}

// RecoverOptions says how far [DB.Recover] may go.
type RecoverOptions struct {
	// DryRun only reports.
	DryRun bool
	// Adopt keeps, and Revert undoes, a change of another engine's that has stopped tiering.
	Adopt, Revert bool
	// AcceptLoss allows the losses that a dry run would name. One that comes to light later needs another call.
	AcceptLoss bool
	// Progress, unless it is nil, is given a line for people as each check or step begins.
	Progress func(line string)
}

// RecoverResult says what was wrong, what was or would be done, and what that loses.
type RecoverResult struct {
	Problems []string `json:"problems"`
	Steps    []string `json:"steps"`
	Losses   []string `json:"losses"`
	// Done says that the table is sound now. It is false after a dry run, and when Losses need AcceptLoss.
	Done bool `json:"done"`
}

// Recover mends a table, also one that cannot be opened. It sets damaged files
// aside, and can be interrupted and called again. If another engine's change has
// stopped tiering, and neither Adopt nor Revert is set, it mends the rest and
// fails with [ErrStopped]. The result is filled in also when it fails.
//
// It may close the table and open it again. In a folder, a [Table] from before
// then fails with [ErrClosed]: get a new one from [DB.Table].
func (db *DB) Recover(ctx context.Context, name string, options RecoverOptions) (RecoverResult, error) {
	request := &tarnv1.RecoverRequest{Table: name, DryRun: options.DryRun, Adopt: options.Adopt, Revert: options.Revert, AcceptLoss: options.AcceptLoss}
	recovery := RecoverResult{Problems: []string{}, Steps: []string{}, Losses: []string{}}
	err := receive(ctx, db.control.Recover, request, func(r *tarnv1.RecoverResponse) {
		switch news := r.GetNews().(type) {
		case *tarnv1.RecoverResponse_Progress:
			if options.Progress != nil {
				options.Progress(news.Progress)
			}
		case *tarnv1.RecoverResponse_Problem:
			recovery.Problems = append(recovery.Problems, news.Problem)
		case *tarnv1.RecoverResponse_Step:
			recovery.Steps = append(recovery.Steps, news.Step)
		case *tarnv1.RecoverResponse_Loss:
			recovery.Losses = append(recovery.Losses, news.Loss)
		case *tarnv1.RecoverResponse_Done:
			recovery.Done = news.Done
		}
	})
	return recovery, err
}
