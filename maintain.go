package tarn

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// CompactOptions changes what [Table.Compact] rewrites.
type CompactOptions struct {
	// Full rewrites every file that can gain by it, so that the new snapshot holds no deleted row.
	Full bool
}

// CompactResult says what a compaction rewrote.
type CompactResult struct {
	// SnapshotID is the readable snapshot, or 0 if the lake table has none yet.
	SnapshotID  int64 `json:"snapshot_id,string"`
	InputFiles  int   `json:"input_files"`
	InputBytes  int64 `json:"input_bytes"`
	OutputFiles int   `json:"output_files"`
	OutputBytes int64 `json:"output_bytes"`
}

// Compact tiers, merges small files, and rewrites heavily masked ones. Writes and
// reads go on meanwhile. The old files stay until their snapshots expire.
func (t *Table) Compact(ctx context.Context, options CompactOptions) (CompactResult, error) {
	r, err := t.control.Compact(ctx, &tarnv1.CompactRequest{Table: t.name, Full: options.Full})
	return CompactResult{
		SnapshotID: r.GetSnapshotId(), InputFiles: int(r.GetInputFiles()), InputBytes: r.GetInputBytes(),
		OutputFiles: int(r.GetOutputFiles()), OutputBytes: r.GetOutputBytes(),
	}, err
}

// CheckpointResult says how large a checkpoint is, and how much of it the one before lacked.
type CheckpointResult struct {
	Files    int   `json:"files"`
	Bytes    int64 `json:"bytes"`
	NewFiles int   `json:"new_files"`
	NewBytes int64 `json:"new_bytes"`
}

// Checkpoint copies the table's KV, which maps keys to rows, beside the lake, so that
// lost local state is rebuilt sooner.
func (t *Table) Checkpoint(ctx context.Context) (CheckpointResult, error) {
	r, err := t.control.Checkpoint(ctx, &tarnv1.CheckpointRequest{Table: t.name})
	return CheckpointResult{Files: int(r.GetFiles()), Bytes: r.GetBytes(), NewFiles: int(r.GetNewFiles()), NewBytes: r.GetNewBytes()}, err
}

// GCOptions changes what [Table.GC] removes.
type GCOptions struct {
	// OlderThan, unless it is nil, takes the place of every retention time. What a
	// read is using, a tag or branch names, or the lake lacks, stays all the same.
	OlderThan *time.Duration
	// DryRun removes nothing, and reports what would go.
	DryRun bool
}

// GCResult lists everything that a table had before a gc.
type GCResult struct {
	Removed []StoredItem `json:"removed"`
	// Kept has the strongest rule first.
	Kept []KeptItems `json:"kept"`
}

// KeptItems is what one rule of retention keeps.
type KeptItems struct {
	// Rule is an option such as "snapshot.retention", or a pin such as "leased". Meaning says it for people.
	Rule    string       `json:"rule"`
	Meaning string       `json:"meaning"`
	Items   []StoredItem `json:"items"`
}

// StoredItem is a snapshot or a file.
type StoredItem struct {
	// Kind is such as "snapshot", "data", "deletes", "manifest", "metadata", "rowpos" or "changelog".
	Kind string `json:"kind"`
	// Name is a snapshot's id, or a file's location.
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// GC removes the snapshots, files and changelog that retention no longer keeps.
func (t *Table) GC(ctx context.Context, options GCOptions) (GCResult, error) {
	request := &tarnv1.CollectGarbageRequest{Table: t.name, DryRun: options.DryRun}
	if options.OlderThan != nil {
		request.OlderThan = durationpb.New(*options.OlderThan)
	}
	result := GCResult{Removed: []StoredItem{}, Kept: []KeptItems{}}
	err := receive(ctx, t.control.CollectGarbage, request, func(r *tarnv1.CollectGarbageResponse) {
		into := &result.Removed
		if r.GetRule() != "" {
			if n := len(result.Kept); n == 0 || result.Kept[n-1].Rule != r.GetRule() {
				result.Kept = append(result.Kept, KeptItems{Rule: r.GetRule(), Meaning: r.GetMeaning()})
			}
			into = &result.Kept[len(result.Kept)-1].Items
		}
		for _, item := range r.GetItems() {
			*into = append(*into, StoredItem{Kind: item.GetKind(), Name: item.GetName(), Bytes: item.GetBytes()})
		}
	})
	return result, err
}

// receive calls a method that streams its reply, and visits each message.
func receive[Request, Reply any](
	ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error), request Request, visit func(*Reply),
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := method(ctx, request)
	for err == nil {
		var reply *Reply
		if reply, err = stream.Recv(); err == nil {
			visit(reply)
		} else if err == io.EOF {
			return nil
		}
	}
	return err
}

// Usage is the stored bytes that one reason accounts for.
type Usage struct {
	// Reason is "live", "masked", "metadata", "state", "checkpoint", "collectable", or a rule of retention.
	Reason string `json:"reason"`
	Bytes  int64  `json:"bytes"`
	// Meaning and FreedBy tell people what the bytes are, and what would free them, if anything.
	Meaning string `json:"meaning"`
	FreedBy string `json:"freed_by,omitempty"`
}

// Storage says where the table's bytes are. It lists the table's folders, so it costs more than [Table.Status].
func (t *Table) Storage(ctx context.Context) ([]Usage, error) {
	r, err := t.control.GetStorage(ctx, &tarnv1.GetStorageRequest{Table: t.name})
	usage := make([]Usage, len(r.GetUsage()))
	for i, u := range r.GetUsage() {
		usage[i] = Usage{Reason: u.GetReason(), Bytes: u.GetBytes(), Meaning: u.GetMeaning(), FreedBy: u.GetFreedBy()}
	}
	return usage, err
}

// OffsetAt returns the offset of a bucket's first change at or after a time, for
// [Table.Changes] or [Table.Subscribe]. The zero time gives the oldest that has not expired.
func (t *Table) OffsetAt(ctx context.Context, bucket int, moment time.Time) (uint64, error) {
	if err := t.table.Definition().CheckBucket(bucket); err != nil {
		return 0, err
	}
	request := &tarnv1.FindOffsetRequest{Table: t.name, Bucket: uint32(bucket)}
	if !moment.IsZero() {
		request.Time = timestamppb.New(moment)
	}
	r, err := t.control.FindOffset(ctx, request)
	return r.GetOffset(), err
}
