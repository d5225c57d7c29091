package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Verify checks a table's parts against one another, beside any reads and writes. It mends nothing.
func (w *Engine) Verify(ctx context.Context, name string, options api.VerifyOptions) (findings []api.Finding, err error) {
	err = w.withPatient(ctx, name, false, func(ctx context.Context, p *patient) error {
		d, err := p.diagnose(ctx, options.Progress)
		findings = d.findings
		return err
	})
	return findings, err
}

func report(progress func(line string), line string) {
	if progress != nil {
		progress(line)
	}
}

// diagnosis is all that is wrong with a table, as far as each fault lets the next be seen.
type diagnosis struct {
	findings []api.Finding
	moved    *lake.MovedError
	// unlisted is set if the lake cannot say which files the readable snapshot has, and headless if it has no metadata.
	unlisted, headless bool
	stopped            bool
	buckets            []bucketDiagnosis
	// brokenStream is the newest snapshot whose changelog files are damaged. It is set only if nothing else is wrong.
	brokenStream ids.SnapshotID
}

type bucketDiagnosis struct {
	snapshot.Damage
	// remains is what a damaged changelog can still give.
	remains *changelog.Remains
	// unfinished is set if the changelog has yet to start again, after all rows got new RowIds.
	unfinished bool
	// checkpoint is set if that is damaged, and noKV if nothing can rebuild the KV with its RowIds.
	checkpoint, noKV bool
	// lostLog is set if a stored changelog cannot give what the lake lacks.
	lostLog bool
	examination
}

// examination is what an open tablet finds of itself.
type examination struct {
	Findings []api.Finding
	// These are set if those are damaged.
	KV, Index, LogDamaged bool
	// OnlyKV is set if the lake and the changelog are both damaged, and the KV is whole.
	OnlyKV bool
	// Differs is set if the KV and the lake both read well, and disagree.
	Differs bool
	// Restorable is set if the index has every damaged SST.
	Restorable bool
	Visible    ids.Offset
}

// note records err as a finding if it is damage, and returns any other.
func (d *diagnosis) note(part string, err error) (damaged bool, _ error) {
	if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrStopped) {
		return false, err
	}
	d.add(api.Finding{Part: part, Text: err.Error()})
	return true, nil
}

func (d *diagnosis) add(finding api.Finding) {
	if !slices.ContainsFunc(d.findings, func(f api.Finding) bool { return f.Text == finding.Text }) {
		d.findings = append(d.findings, finding)
	}
}

func (p *patient) diagnose(ctx context.Context, progress func(line string)) (*diagnosis, error) {
	p.collecting.Lock()
	defer p.collecting.Unlock()
	d := &diagnosis{buckets: make([]bucketDiagnosis, len(p.tablets))}
	if p.Definition().Recovering && !p.resumed {
		d.findings = append(d.findings, api.Finding{Part: "table", Text: "a recovery was interrupted"})
	}
	readable, release := p.rounds.Leases.Lease()
	defer release()
	if _, err := d.note("table", readable.Lost); err != nil {
		return d, err
	} else if p.stale != nil && readable.Lost == nil {
		d.findings = append(d.findings, api.Finding{Part: "table", Text: p.stale.Error()})
	}
	_, err := p.lake.Head(ctx)
	d.moved, _ = errors.AsType[*lake.MovedError](err)
	if d.headless, err = d.note("lake", err); err != nil || d.moved != nil {
		return d, err
	}
	for bucket := range d.buckets {
		report(progress, fmt.Sprintf("Checking bucket %d of %d", bucket+1, len(d.buckets)))
		if err := p.diagnoseLake(ctx, d, readable, bucket); err != nil {
			return d, err
		}
		if err := p.diagnoseTablet(ctx, d, readable, bucket); err != nil {
			return d, err
		}
	}
	if len(d.findings) == 0 || p.stance != snapshot.Adopt && !d.headless {
		err = p.rounds.Adopter.Blocked(ctx, p.term())
		d.stopped = errors.Is(err, errs.ErrStopped)
		_, err = d.note("lake", err)
	}
	if err == nil && len(d.findings) == 0 {
		_, err = p.lake.Snapshots(ctx)
		_, err = d.note("lake", err)
	}
	if err == nil && len(d.findings) == 0 {
		err = p.diagnoseStream(ctx, d)
	}
	return d, err
}

func (p *patient) diagnoseLake(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b := &d.buckets[bucket]
	if d.unlisted = d.unlisted || d.headless; d.unlisted {
		return nil
	}
	b.Damage, err = p.rounds.Storage.Examine(ctx, readable, bucket)
	if d.unlisted, err = d.note("lake", err); err != nil {
		return err
	}
	for _, file := range b.Files {
		_, _ = d.note("lake", file.Cause)
	}
	for _, file := range b.SSTs {
		_, _ = d.note("rowpos", file.Cause)
	}
	_, err = d.note("table", b.Tombstones)
	return err
}

func (p *patient) diagnoseTablet(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b, config := &d.buckets[bucket], p.tabletConfig(bucket)
	if b.checkpoint, err = d.note("checkpoint", config.Checkpoints.Check(ctx)); err != nil {
		return err
	}
	if p.Definition().Recovering && readable.Restarts() {
		if b.unfinished, err = startsBefore(config); b.unfinished || err != nil {
			return err
		}
	}
	if p.clustered() {
		return p.diagnoseHeld(ctx, d, readable, bucket)
	}
	if _, err := p.openTablet(ctx, bucket, true); errors.Is(err, errs.ErrCorrupt) {
		return p.diagnoseUnopened(ctx, d, bucket, err)
	} else if err != nil {
		return err
	}
	if err := p.examine(ctx, d, readable, bucket); err != nil || !b.LogDamaged || b.OnlyKV {
		return err
	}
	return b.examineLog(ctx, config, b.Visible)
}

func (p *patient) examine(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b := &d.buckets[bucket]
	q := examineTablet{Snapshot: readable.ID, LakeDamaged: d.unlisted || len(b.Files) > 0}
	for _, file := range b.SSTs {
		q.DamagedSSTs = append(q.DamagedSSTs, file.ID)
	}
	b.examination, err = ask(ctx, p.Table, bucket, q)
	for _, finding := range b.Findings {
		d.add(finding)
	}
	return err
}

type examineTablet struct {
	Snapshot    ids.SnapshotID
	LakeDamaged bool
	DamagedSSTs []ids.FileID
}

func (q examineTablet) answer(ctx context.Context, at site) (e examination, err error) {
	var d diagnosis
	defer func() { e.Findings, e.Visible = d.findings, at.target.Visible() }()
	if at.clustered() {
		err = errors.Join(at.confirm(ctx), at.refresh(ctx))
	}
	var readable *snapshot.Readable
	if err == nil {
		readable, err = at.rounds.Leases.Leased(ctx, q.Snapshot)
	}
	if err != nil {
		return e, err
	}
	target := at.target
	if e.LogDamaged, err = d.note("changelog", target.CheckLog(ctx)); err != nil || e.LogDamaged {
		// Mending the changelog takes the KV with it, and that may be all that has some rows.
		e.OnlyKV = err == nil && q.LakeDamaged && readAll(target) == nil && target.CheckState(ctx) == nil
		return e, err
	}
	if e.Index, err = d.note("index", target.CheckIndex(ctx, readable.Bases[at.bucket])); err != nil {
		return e, err
	}
	e.Restorable = !e.Index && !slices.ContainsFunc(q.DamagedSSTs, func(file ids.FileID) bool { return !target.IndexHolds(file) })
	var differences []string
	if q.LakeDamaged || readable.Lost != nil || len(q.DamagedSSTs) > 0 {
		err = readAll(target)
	} else {
		differences, err = at.rounds.Storage.CompareKV(ctx, readable, at.bucket, target)
	}
	if err == nil {
		err = target.CheckState(ctx)
	}
	for _, difference := range differences {
		d.add(api.Finding{Part: "kv", Text: fmt.Sprintf("bucket %d: %s", at.bucket, difference)})
	}
	e.KV, err = d.note("kv", err)
	e.Differs = len(differences) > 0
	e.KV = e.KV || e.Differs
	return e, err
}

func readAll(target *tablet.Tablet) error {
	cursor, _, _ := target.Frozen()
	defer cursor.Close()
	return cursor.Each(func([][]byte) error { return nil })
}

// diagnoseUnopened finds which part keeps a tablet from opening.
func (p *patient) diagnoseUnopened(ctx context.Context, d *diagnosis, bucket int, cause error) error {
	b, config := &d.buckets[bucket], p.tabletConfig(bucket)
	if lost, isLost := errors.AsType[*tablet.LostError](cause); isLost {
		_, _ = d.note("changelog", cause)
		return b.examineLog(ctx, config, lost.To)
	}
	if damaged, err := d.note("changelog", tablet.CheckLog(ctx, config)); err != nil {
		return err
	} else if damaged {
		return b.examineLog(ctx, config, 0)
	}
	b.KV = errors.Is(cause, tablet.ErrStateDamaged)
	b.noKV = !b.KV
	_, err := d.note("kv", cause)
	return err
}

func (b *bucketDiagnosis) examineLog(ctx context.Context, config tablet.Config, reached ids.Offset) error {
	remains, err := changelog.Examine(ctx, config.Local.FS, config.LogDir, config.Tiered)
	remains.Known = max(remains.Known, reached)
	b.remains = &remains
	return err
}

// startsBefore reports whether a tablet's changelog starts before the readable snapshot's offset.
func startsBefore(config tablet.Config) (bool, error) {
	log, err := changelog.Open(config.Local.FS, config.LogDir, config.SegmentBytes)
	if errors.Is(err, errs.ErrCorrupt) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return log.Start() < config.Tiered, log.Close()
}
