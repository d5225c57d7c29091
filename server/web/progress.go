package web

import tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"

// milestone is how far writes have got through one stage. Lag counts the acknowledged records that have not.
type milestone struct {
	Name, Meaning string
	Offset, Lag   int64
}

func milestonesOf(t *tarnv1.TabletStatus) []milestone {
	at := func(name, meaning string, offset uint64) milestone {
		return milestone{name, meaning, int64(offset), max(int64(t.GetAcknowledged())-int64(offset), 0)}
	}
	return []milestone{
		at("acknowledged", "durable in the changelog", t.GetAcknowledged()),
		at("visible", "in lookups and scans", t.GetVisible()),
		at("tiered", "in the lake", t.GetTiered()),
		at("indexed", "in the index of row positions", t.GetIndexed()),
	}
}

// progress is a table's tablets, and Total their sum, with the age of the oldest.
type progress struct {
	Tablets []*tarnv1.TabletStatus
	Total   *tarnv1.TabletStatus
	// MostBytes is the largest tablet's untiered bytes, which is a full bar.
	MostBytes int64
}

func progressOf(status *tarnv1.GetStatusResponse) progress {
	p := progress{Tablets: status.GetTablets(), Total: &tarnv1.TabletStatus{}}
	for _, t := range p.Tablets {
		p.Total.Acknowledged += t.GetAcknowledged()
		p.Total.Visible += t.GetVisible()
		p.Total.Tiered += t.GetTiered()
		p.Total.Indexed += t.GetIndexed()
		p.Total.UntieredBytes += t.GetUntieredBytes()
		p.Total.UntieredSeconds = max(p.Total.UntieredSeconds, t.GetUntieredSeconds())
		p.MostBytes = max(p.MostBytes, t.GetUntieredBytes())
	}
	return p
}
