package wire

import (
	"cmp"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// This file has both directions for the values whose messages have another shape than they do.

// A message's optional bytes are absent if they are nil, and may else be empty.
func init() {
	Register(func(optional *[]byte) ([]byte, error) {
		if optional == nil {
			return nil, nil
		}
		return append([]byte{}, *optional...), nil
	}, func(field []byte) (*[]byte, error) {
		if field == nil {
			return nil, nil
		}
		return &field, nil
	})
}

// ModeOf refuses a mode that this release does not know.
func ModeOf(mode tarnv1.WriteMode) (api.Mode, error) {
	if _, known := tarnv1.WriteMode_name[int32(mode)]; !known {
		return 0, errs.Invalidf("%d is not a write mode", mode)
	}
	return api.Mode(mode), nil
}

// LoadRequest returns a load's first message, without its table and rows.
func LoadRequest(request api.LoadRequest) (*tarnv1.LoadRequest, error) {
	message := &tarnv1.LoadRequest{Mode: tarnv1.WriteMode(request.Mode()), Tier: !request.NoTier}
	return message, Copy(message, request)
}

// LoadRequestOf undoes LoadRequest.
func LoadRequestOf(message *tarnv1.LoadRequest) (api.LoadRequest, error) {
	request, err := From[api.LoadRequest](message)
	mode, unknown := ModeOf(message.GetMode())
	request.SetMode(mode)
	request.NoTier = !message.GetTier()
	return request, cmp.Or(err, unknown)
}

// LoadResult returns a load's result as a message.
func LoadResult(result api.LoadResult) (*tarnv1.LoadResult, error) {
	message, err := To[tarnv1.LoadResult](result)
	if result.TieringStopped != nil {
		message.TieringStopped = result.TieringStopped.Error()
	}
	return message, err
}

// LoadResultOf undoes LoadResult.
func LoadResultOf(message *tarnv1.LoadResult) (api.LoadResult, error) {
	result, err := From[api.LoadResult](message)
	if reason := message.GetTieringStopped(); reason != "" {
		result.TieringStopped = errs.Newf(errs.ErrStopped, "%s", reason)
	}
	return result, err
}

// GivenTime returns a time that a caller has given as one that is not zero, which in an api.Query would mean none.
func GivenTime(t time.Time) time.Time {
	if t.IsZero() {
		return t.Add(time.Nanosecond)
	}
	return t
}

// QueryOf takes a negative limit as none.
func QueryOf(message *tarnv1.Query) (api.Query, error) {
	query, err := From[api.Query](message)
	query.Limit = max(query.Limit, 0)
	if message.GetAsOf() != nil {
		query.AsOf = GivenTime(query.AsOf)
	}
	return query, err
}

// Alteration returns the request for a change, without its table.
func Alteration(a api.Alteration) (request *tarnv1.AlterTableRequest, err error) {
	request = &tarnv1.AlterTableRequest{}
	switch a.Kind {
	case api.AddColumn:
		change := &tarnv1.AlterTableRequest_AddColumn{}
		request.Change = change
		err = Copy(&change.AddColumn, a.Column)
	case api.DropColumn:
		request.Change = &tarnv1.AlterTableRequest_DropColumn{DropColumn: a.Column.Name}
	case api.RenameColumn:
		request.Change = &tarnv1.AlterTableRequest_RenameColumn{RenameColumn: &tarnv1.AlterTableRequest_Rename{Column: a.Column.Name, NewName: a.NewName}}
	case api.WidenColumn:
		request.Change = &tarnv1.AlterTableRequest_WidenColumn{WidenColumn: &tarnv1.AlterTableRequest_Widen{Column: a.Column.Name, NewType: a.Column.Type}}
	case api.SetOptions:
		request.Change = &tarnv1.AlterTableRequest_SetOptions{SetOptions: &tarnv1.AlterTableRequest_Options{Options: a.Options}}
	}
	return request, err
}

// AlterationOf undoes Alteration.
func AlterationOf(request *tarnv1.AlterTableRequest) (a api.Alteration, err error) {
	switch change := request.GetChange().(type) {
	case *tarnv1.AlterTableRequest_AddColumn:
		a.Kind = api.AddColumn
		a.Column, err = From[api.Column](change.AddColumn)
	case *tarnv1.AlterTableRequest_DropColumn:
		a = api.Alteration{Kind: api.DropColumn, Column: api.Column{Name: change.DropColumn}}
	case *tarnv1.AlterTableRequest_RenameColumn:
		a = api.Alteration{Kind: api.RenameColumn, Column: api.Column{Name: change.RenameColumn.GetColumn()}, NewName: change.RenameColumn.GetNewName()}
	case *tarnv1.AlterTableRequest_WidenColumn:
		a = api.Alteration{Kind: api.WidenColumn, Column: api.Column{Name: change.WidenColumn.GetColumn(), Type: change.WidenColumn.GetNewType()}}
	case *tarnv1.AlterTableRequest_SetOptions:
		a = api.Alteration{Kind: api.SetOptions, Options: change.SetOptions.GetOptions()}
	}
	return a, err
}

// itemsPerMessage keeps a message far below the 4 MB that a stock client takes.
const itemsPerMessage = 500

// SendGCResult sends what each rule keeps, and then what was removed, under no rule.
func SendGCResult(result api.GCResult, send func(*tarnv1.CollectGarbageResponse) error) error {
	for _, group := range append(slices.Clip(result.Kept), api.KeptItems{Items: result.Removed}) {
		for items := range slices.Chunk(group.Items, itemsPerMessage) {
			group.Items = items
			message, err := To[tarnv1.CollectGarbageResponse](group)
			if err == nil {
				err = send(message)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// AddToGCResult undoes SendGCResult, for one message.
func AddToGCResult(result *api.GCResult, message *tarnv1.CollectGarbageResponse) error {
	group, err := From[api.KeptItems](message)
	switch last := len(result.Kept) - 1; {
	case group.Rule == "":
		result.Removed = append(result.Removed, group.Items...)
	case last >= 0 && result.Kept[last].Rule == group.Rule:
		result.Kept[last].Items = append(result.Kept[last].Items, group.Items...)
	default:
		result.Kept = append(result.Kept, group)
	}
	return err
}

// SendRecoverResult sends one message for each line of a result. Done is sent apart, and only after a success.
func SendRecoverResult(result api.RecoverResult, send func(*tarnv1.RecoverResponse)) {
	for _, text := range result.Problems {
		send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Problem{Problem: text}})
	}
	for _, text := range result.Steps {
		send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Step{Step: text}})
	}
	for _, text := range result.Losses {
		send(&tarnv1.RecoverResponse{News: &tarnv1.RecoverResponse_Loss{Loss: text}})
	}
}

// AddToRecoverResult undoes SendRecoverResult, for one message.
func AddToRecoverResult(result *api.RecoverResult, message *tarnv1.RecoverResponse) {
	switch news := message.GetNews().(type) {
	case *tarnv1.RecoverResponse_Problem:
		result.Problems = append(result.Problems, news.Problem)
	case *tarnv1.RecoverResponse_Step:
		result.Steps = append(result.Steps, news.Step)
	case *tarnv1.RecoverResponse_Loss:
		result.Losses = append(result.Losses, news.Loss)
	case *tarnv1.RecoverResponse_Done:
		result.Done = news.Done
	}
}
