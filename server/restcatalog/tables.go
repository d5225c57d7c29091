package restcatalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
)

// replyTimeout starts when a reply is ready, since staging a long tail can take a while.
const replyTimeout = time.Minute

type identifier struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

// inPath returns the table that a request's path names.
func inPath(r *http.Request) identifier {
	return identifier{[]string{r.PathValue("namespace")}, r.PathValue("table")}
}

// tableName takes a name that no table can have as that of a missing table. Engines
// find their metadata tables, such as orders.files, by failing to load them first.
func (id identifier) tableName() (string, error) {
	text := strings.Join(id.Namespace, ".") + "." + id.Name
	if _, err := catalog.ParseName(text); err != nil {
		return "", errs.Newf(errs.ErrNotFound, "there is no table %.120q", text)
	}
	return text, nil
}

func (s *service) table(r *http.Request, id identifier) (*engine.Table, error) {
	name, err := id.tableName()
	if err != nil {
		return nil, err
	}
	return s.Engine.Table(r.Context(), name)
}

func (s *service) tableExists(w http.ResponseWriter, r *http.Request) error {
	name, err := inPath(r).tableName()
	if err != nil {
		return err
	}
	d, err := s.Engine.Definition(r.Context(), name)
	if err == nil {
		err = s.checkPin(r, d)
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (s *service) loadTable(w http.ResponseWriter, r *http.Request) error {
	snapshots := r.URL.Query().Get("snapshots")
	if snapshots != "" && snapshots != "all" && snapshots != "refs" {
		return errs.Invalidf("snapshots must be all or refs, not %.40q", snapshots)
	}
	table, err := s.table(r, inPath(r))
	if err != nil {
		return err
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // Without it, a late reply is lost and the client asks again.
	// Also a load that is answered with 304 renews the lease on a staged snapshot.
	metadata, err := s.metadata(table, r)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(replyTimeout))
	if err == nil && snapshots == "refs" {
		metadata.JSON, err = onlyNamedSnapshots(metadata.JSON)
	}
	if err != nil {
		return err
	}
	if tag := entityTag(metadata); matches(r.Header.Values("If-None-Match"), tag) {
		w.Header().Set("ETag", tag)
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	return replyTable(w, metadata)
}

func replyTable(w http.ResponseWriter, metadata lake.Metadata) error {
	w.Header().Set("ETag", entityTag(metadata))
	return reply(w, http.StatusOK, map[string]any{"metadata-location": metadata.Location, "metadata": json.RawMessage(metadata.JSON)})
}

func entityTag(metadata lake.Metadata) string {
	return fmt.Sprintf(`"%016x%016x"`, xxh3.HashString(metadata.Location), xxh3.Hash(metadata.JSON))
}

// matches compares weakly, as If-None-Match requires.
func matches(headers []string, tag string) bool {
	return slices.ContainsFunc(strings.Split(strings.Join(headers, ","), ","), func(candidate string) bool {
		candidate = strings.TrimPrefix(strings.TrimSpace(candidate), "W/")
		return candidate == tag || candidate == "*"
	})
}

// onlyNamedSnapshots drops the snapshots that no branch or tag names.
func onlyNamedSnapshots(metadata []byte) ([]byte, error) {
	type reference struct {
		ID int64 `json:"snapshot-id"`
	}
	var fields map[string]json.RawMessage
	var parts struct {
		Refs      map[string]reference
		Snapshots []json.RawMessage
	}
	err := errors.Join(json.Unmarshal(metadata, &fields), json.Unmarshal(metadata, &parts))
	if err != nil || len(parts.Snapshots) == 0 {
		return metadata, err
	}
	named := map[reference]bool{}
	for _, ref := range parts.Refs {
		named[ref] = true
	}
	fields["snapshots"], err = json.Marshal(slices.DeleteFunc(parts.Snapshots, func(snapshot json.RawMessage) bool {
		var own reference
		return json.Unmarshal(snapshot, &own) == nil && !named[own]
	}))
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}
