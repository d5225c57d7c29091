package web

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// surveyLife is how long a survey is shown. It lists all of a table's files, and a page reloads by itself.
const surveyLife = time.Minute

// survey says where a table's bytes were at one time, or why that is unknown.
type survey struct {
	once  sync.Once
	At    time.Time
	Usage []*tarnv1.Usage
	Total int64
	Err   error
}

type storageCache struct {
	mu      sync.Mutex
	surveys map[string]*survey
}

func (c *storageCache) get(ctx context.Context, tables tarnv1.TableServiceClient, name string) *survey {
	c.mu.Lock()
	maps.DeleteFunc(c.surveys, func(_ string, s *survey) bool { return time.Since(s.At) >= surveyLife })
	s := c.surveys[name]
	if s == nil {
		s = &survey{At: time.Now()}
		c.surveys[name] = s
	}
	c.mu.Unlock()
	s.once.Do(func() {
		// Others will see the result, so this visitor's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*tablePatience)
		defer cancel()
		defer errs.CatchPanic(&s.Err)
		response, err := tables.GetStorage(ctx, &tarnv1.GetStorageRequest{Table: name})
		s.Usage, s.Err = response.GetUsage(), err
		for _, u := range s.Usage {
			s.Total += u.GetBytes()
		}
	})
	return s
}
