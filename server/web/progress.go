package web

import "github.com/tarn-db/tarn/internal/api"

// milestone is how far writes have got through one stage. Lag counts the acknowledged records that have not.
type milestone struct {
	Name, Meaning string
	Offset, Lag   int64
}

func milestonesOf(t api.TabletStatus) []milestone {
	at := func(name, meaning string, offset uint64) milestone {
		return milestone{name, meaning, int64(offset), max(int64(t.Acknowledged)-int64(offset), 0)}
	}
	return []milestone{
		at("acknowledged", "durable in the changelog", t.Acknowledged),
		at("visible", "in lookups and scans", t.Visible),
		at("tiered", "in the lake", t.Tiered),
		at("indexed", "in the index of row positions", t.Indexed),
	}
}

// progress is a table's tablets, and Total their sum, with the age of the oldest.
type progress struct {
	Tablets []api.TabletStatus
	Total   api.TabletStatus
	// MostBytes is the largest tablet's untiered bytes, which is a full bar.
	MostBytes int64
}

func progressOf(status api.Status) progress {
	p := progress{Tablets: status.Tablets}
	for _, t := range p.Tablets {
		p.Total.Acknowledged += t.Acknowledged
		p.Total.Visible += t.Visible
		p.Total.Tiered += t.Tiered
		p.Total.Indexed += t.Indexed
		p.Total.UntieredBytes += t.UntieredBytes
		p.Total.UntieredSeconds = max(p.Total.UntieredSeconds, t.UntieredSeconds)
		p.MostBytes = max(p.MostBytes, t.UntieredBytes)
	}
	return p
}
