package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Verify checks a table's parts against one another, beside any reads and writes. It mends nothing.
func Verify(ctx context.Context, target Target, options api.VerifyOptions) ([]api.Finding, error) {
	damage, findings, err := target.examineCommits(ctx)
	if err != nil || damage.Unreadable {
		return findings, err
	}
	err = target.Open(ctx, false, func(ctx context.Context, subject Subject) error {
		d, err := (&session{Subject: subject}).diagnose(ctx, options.Progress)
		findings = append(findings, d.findings...)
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
	findings table.Findings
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
	remains *changelog.Salvageable
	// redo is set if the commit log has bytes that the changelog of an open tablet lacks.
	redo bool
	// unfinished is set if the changelog has yet to start again, after all rows got new RowIds.
	unfinished bool
	// checkpoint is set if that is damaged, and noKV if nothing can rebuild the KV with its RowIds.
	checkpoint, noKV bool
	// lostLog is set if a stored changelog cannot give what the lake lacks.
	lostLog bool
	table.Examination
}

func (s *session) diagnose(ctx context.Context, progress func(line string)) (*diagnosis, error) {
	defer s.Maintainer.HoldCollection()()
	d := &diagnosis{buckets: make([]bucketDiagnosis, s.Buckets())}
	if s.Definition().Recovering && !s.resumed {
		d.findings.Add("table", "a recovery was interrupted")
	}
	readable, release := s.Snapshot.Leases.Lease()
	defer release()
	if _, err := d.findings.Note("table", readable.Lost); err != nil {
		return d, err
	} else if s.Stale != nil && readable.Lost == nil {
		d.findings.Add("table", s.Stale.Error())
	}
	_, err := s.Lake.Head(ctx)
	d.moved, _ = errors.AsType[*lake.MovedError](err)
	if d.headless, err = d.findings.Note("lake", err); err != nil || d.moved != nil {
		return d, err
	}
	for bucket := range d.buckets {
		report(progress, fmt.Sprintf("Checking bucket %d of %d", bucket+1, len(d.buckets)))
		if err := s.diagnoseLake(ctx, d, readable, bucket); err != nil {
			return d, err
		}
		if err := s.diagnoseTablet(ctx, d, readable, bucket); err != nil {
			return d, err
		}
	}
	if len(d.findings) == 0 || s.outside != snapshot.Adopt && !d.headless {
		err = s.Snapshot.Adopter.Blocked(ctx, s.Term)
		d.stopped = errors.Is(err, errs.ErrStopped)
		_, err = d.findings.Note("lake", err)
	}
	if err == nil && len(d.findings) == 0 {
		_, err = s.Lake.Snapshots(ctx)
		_, err = d.findings.Note("lake", err)
	}
	if err == nil && len(d.findings) == 0 {
		err = s.diagnoseStream(ctx, d)
	}
	return d, err
}

func (s *session) diagnoseLake(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b := &d.buckets[bucket]
	d.unlisted = d.unlisted || d.headless
	if d.unlisted {
		return nil
	}
	b.Damage, err = s.Snapshot.Storage.Examine(ctx, readable, bucket)
	if d.unlisted, err = d.findings.Note("lake", err); err != nil {
		return err
	}
	for _, file := range b.Files {
		_, _ = d.findings.Note("lake", file.Cause)
	}
	for _, file := range b.SSTs {
		_, _ = d.findings.Note("rowpos", file.Cause)
	}
	_, err = d.findings.Note("table", b.Tombstones)
	return err
}

func (s *session) diagnoseTablet(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b, config := &d.buckets[bucket], s.TabletConfig(bucket)
	if b.checkpoint, err = d.findings.Note("checkpoint", config.Checkpoints.Check(ctx)); err != nil {
		return err
	}
	if s.Definition().Recovering && readable.Restarts() {
		if b.unfinished, err = startsBefore(config); b.unfinished || err != nil {
			return err
		}
	}
	return s.Method.diagnoseTablet(ctx, s, d, readable, bucket)
}

func (s *session) examine(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) (err error) {
	b := &d.buckets[bucket]
	exam := table.Exam{Snapshot: readable.ID, LakeDamaged: d.unlisted || len(b.Files) > 0}
	for _, file := range b.SSTs {
		exam.DamagedSSTs = append(exam.DamagedSSTs, file.ID)
	}
	b.Examination, err = s.At(bucket).Examine(ctx, exam)
	for _, finding := range b.Findings {
		d.findings.Add(finding.Part, finding.Text)
	}
	return err
}

// startsBefore reports whether a tablet's changelog starts before the readable snapshot's offset.
func startsBefore(config tablet.Config) (bool, error) {
	log, err := changelog.Open(config.Local.FS, config.LogDir, config.SegmentBytes)
	if err != nil {
		return false, errs.Ignore(err, errs.ErrCorrupt)
	}
	return log.Start() < config.Tiered, log.Close()
}
