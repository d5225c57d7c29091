package control

import (
	"cmp"
	"sync"

	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/engine"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// newsSender sends from any goroutine, and keeps the first failure. A caller that has gone also ends the context.
type newsSender[M any] struct {
	stream grpc.ServerStreamingServer[M]
	mu     sync.Mutex
	err    error
}

func (s *newsSender[M]) send(message *M) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = s.stream.Send(message)
	}
}

func (s *Service) Verify(r *tarnv1.VerifyRequest, stream grpc.ServerStreamingServer[tarnv1.VerifyResponse]) error {
	news := &newsSender[tarnv1.VerifyResponse]{stream: stream}
	ctx := engine.WithProgress(stream.Context(), func(text string) {
		news.send(&tarnv1.VerifyResponse{News: &tarnv1.VerifyResponse_Progress{Progress: text}})
	})
	findings, err := s.Warehouse.Verify(ctx, r.GetTable())
	for _, f := range findings {
		news.send(&tarnv1.VerifyResponse{News: &tarnv1.VerifyResponse_Finding{Finding: &tarnv1.Finding{Part: f.Part, Text: f.Text}}})
	}
	return cmp.Or(err, news.err)
}

func (s *Service) Recover(r *tarnv1.RecoverRequest, stream grpc.ServerStreamingServer[tarnv1.RecoverResponse]) error {
	news := &newsSender[tarnv1.RecoverResponse]{stream: stream}
	ctx := engine.WithProgress(stream.Context(), func(text string) {
		news.send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Progress{Progress: text}})
	})
	recovery, err := s.Warehouse.Recover(ctx, r.GetTable(), engine.RecoverOptions{
		DryRun: r.GetDryRun(), Adopt: r.GetAdopt(), Revert: r.GetRevert(), AcceptLoss: r.GetAcceptLoss(),
	})
	for _, text := range recovery.Problems {
		news.send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Problem{Problem: text}})
	}
	for _, text := range recovery.Steps {
		news.send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Step{Step: text}})
	}
	for _, text := range recovery.Losses {
		news.send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Loss{Loss: text}})
	}
	if err == nil {
		news.send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Done{Done: recovery.Done}})
	}
	return cmp.Or(err, news.err)
}
