package main

import "context"

// paimonGroup compares a union read of Tarn's table in Paimon's format with Paimon's own merge on read.
func (b *bench) paimonGroup(ctx context.Context) error {
	if _, err := b.replaceTable(ctx, task{Name: "tarn-load", Files: paths(b.data.base()...), Format: "paimon"}); err != nil {
		return err
	}
	if _, err := b.runChanges(ctx, "tarn-change", b.data.untiered()...); err != nil {
		return err
	}
	ours, err := b.runTarn(ctx, task{Name: "tarn-read"})
	if err != nil {
		return err
	}
	const work = "Union read of a Paimon table, all columns"
	b.addTimes(work, ours, "Tarn, the lake alone", result{Seconds: ours.Values["lake"]}, nil)
	b.note("The Paimon table is Tarn's, made with `--format paimon`, with %d%% of the keys changed and not yet tiered. "+
		"Paimon reads a table of its own with the same rows and changes.", untieredBatches*batchPercent)
	return b.readOwnTables(ctx, work, ours, paimonMergeOnRead)
}
