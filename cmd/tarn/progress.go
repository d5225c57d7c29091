package main

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress shows one bar at a time on a terminal, and nothing elsewhere.
type progress struct {
	app   *app
	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	label string
	done  int64
}

func (p *progress) reading(doneBytes, totalBytes int64) {
	p.show("reading", doneBytes, totalBytes, true)
}

func (p *progress) writing(doneRows, totalRows int64) { p.show("writing", doneRows, totalRows, false) }

func (p *progress) show(label string, done, total int64, inBytes bool) {
	if !isTerminal(p.app.stderr) || total <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar == nil || label != p.label || done < p.done {
		p.clearLocked()
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.app.stderr), progressbar.OptionSetDescription(label),
			progressbar.OptionShowBytes(inBytes), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	p.label, p.done = label, done
	_ = p.bar.Set64(min(done, total))
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clearLocked()
}

func (p *progress) clearLocked() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
