package simulation

import "github.com/tarn-db/tarn/internal/api"

// verify requires that Verify find nothing in a healthy table.
func (h *history) verify() {
	if h.outside.inserted.exists() || h.full {
		return
	}
	h.logf("verify")
	var findings []api.Finding
	if h.attempt("verify", func() (err error) {
		findings, err = h.engine.Verify(ctx, tableName, api.VerifyOptions{})
		return err
	}) && len(findings) > 0 {
		failf("verify finds fault with a healthy table: %+v", findings)
	}
}

// recoverTable adopts or reverts another engine's insert, if there is one.
func (h *history) recoverTable() {
	inserted, adopt := h.outside.inserted, h.outside.toAdopt
	if !inserted.exists() {
		return
	}
	h.logf("recover, adopting %v", adopt)
	h.releaseLeases()
	insert := func(s *state) {
		if s.accepted != inserted {
			s.rows[inserted.key()], s.accepted = inserted, inserted
		}
	}
	if adopt {
		h.buckets[h.bucketOf[inserted.key()]].record(insert, false)
	}
	// Its round adopts, so a write between that round's steps must not end the doubt.
	meanwhile := h.meanwhile
	defer func() { h.meanwhile = meanwhile }()
	h.meanwhile = nil
	var recovery api.RecoverResult
	done := h.attempt("recover", func() (err error) {
		recovery, err = h.engine.Recover(ctx, tableName, api.RecoverOptions{Adopt: adopt, Revert: !adopt, AcceptLoss: !adopt})
		return err
	})
	if done && (!recovery.Done || adopt && len(recovery.Losses) > 0) {
		failf("the recovery ends with %+v", recovery)
	}
	if done && adopt {
		h.buckets[h.bucketOf[inserted.key()]].record(insert, true)
	}
	if done {
		h.outside.inserted = row{}
		h.counts["recoveries"]++
	}
	if !h.crashed() {
		h.table = must(h.engine.Table(ctx, tableName))
	}
}
