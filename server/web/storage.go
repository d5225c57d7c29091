package web

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/api"
)

// surveyLife is how long a survey is shown. It lists all of a table's files, and a page reloads by itself.
const surveyLife = time.Minute

// survey says where a table's bytes were at one time, or why that is unknown.
type survey struct {
	once  sync.Once
	At    time.Time
	Usage []api.Usage
	Total int64
	Err   error
}

type storageCache struct {
	mu      sync.Mutex
	surveys map[string]*survey
}

func (c *storageCache) get(ctx context.Context, from site, name string) *survey {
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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*tableTimeout)
		defer cancel()
		s.Usage, s.Err = read(ctx, from, name, Table.Storage)
		for _, u := range s.Usage {
			s.Total += u.Bytes
		}
	})
	return s
}
