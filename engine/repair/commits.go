package repair

import (
	"context"
	"fmt"
	"time"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
)

// This file has the part of a repair that concerns the namespace's commit log.

// lostWholeness goes with any loss of a changelog's batches. Voiding the ids instead would let a rerun double the other buckets' rows.
const lostWholeness = "A transaction that loses its share of a bucket keeps its rows in other buckets and tables, and its id still counts as committed. " +
	"A source's position may no longer fit the rows. Write the lost rows again under a new id and a new source name"

// commitLogDamage is a commit log's, and how it was found.
type commitLogDamage struct {
	commitlog.Damage
	files commitlog.Files
	// needed says that the table has used the log: it has proposed columns, or its changelog has a share of a transaction.
	needed bool
}

func (t Target) examineCommits(ctx context.Context) (d commitLogDamage, findings table.Findings, _ error) {
	definition, err := t.Shared.Definitions.Load(ctx, t.Name)
	if err != nil {
		return d, nil, err
	}
	d.files, d.needed = t.Method.commitLogFiles(t.Shared, t.Name.Namespace), definition.Proposal != nil
	d.Damage, err = t.Commits.Examine(ctx, d.files, d.needed)
	if err == nil && d.Absent {
		if d.needed, err = t.Method.hasShares(ctx, t.Shared, definition); d.needed {
			d.Damage, err = t.Commits.Examine(ctx, d.files, d.needed)
		}
	}
	if d.Records != nil {
		findings.Add("transactions", d.Records.Error())
	}
	for _, archive := range d.Archives {
		findings.Add("transactions", archive.Cause.Error())
	}
	return d, findings, err
}

// passOverCommits is a pass that leaves the table alone. It does nothing unless the commit log is damaged.
func (r *recovery) passOverCommits(ctx context.Context, t Target) (damaged bool, _ error) {
	d, findings, err := t.examineCommits(ctx)
	if err != nil || len(findings) == 0 {
		return false, err
	}
	steps := []step{t.planCommits(d)}
	if !r.admit(findings, steps) {
		return true, nil
	}
	return true, r.apply(ctx, steps)
}

func (t Target) planCommits(d commitLogDamage) step {
	namespace := t.Name.Namespace
	m := step{text: fmt.Sprintf("Set the damaged files of namespace %s's commit log aside, and go on with the rest", namespace)}
	if d.Lossy {
		since := ""
		if !d.From.IsZero() {
			since = ", from " + d.From.UTC().Format(time.RFC3339Nano) + " on"
		}
		m.losses = append(m.losses,
			fmt.Sprintf("Namespace %s loses records of its commits%s. Their ids are forgotten, so a write that is sent again is applied again, and their positions go back. Its pins end", namespace, since),
			fmt.Sprintf("Any table of namespace %s may lack rows or columns that only those records held, so a transaction may be left in part. Run tarn verify on each", namespace))
	}
	for _, archive := range d.Archives {
		if archive.Derived {
			continue
		}
		m.losses = append(m.losses, fmt.Sprintf("Namespace %s forgets some ids that were committed before %s, so such a write that is sent again is applied again",
			namespace, archive.Time.UTC().Format(time.RFC3339)))
	}
	m.apply = func(ctx context.Context) error {
		for _, archive := range d.Archives {
			if err := copyObject(ctx, t.Shared.Logs, archive.Key, t.Shared.Store, asideKey(t.Shared, table.AsideDirOf(t.Name), archive.Key)); err != nil {
				return err
			}
		}
		return t.Commits.Mend(ctx, d.files, d.needed, d.Damage)
	}
	return m
}
