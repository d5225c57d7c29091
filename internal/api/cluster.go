package api

// Cluster says where a cluster's work runs.
type Cluster struct {
	ID     string      `json:"cluster_id" wire:"cluster_id"`
	Nodes  []Node      `json:"nodes"`
	Tables []Placement `json:"tables"`
}

// Node is a live server of a cluster.
type Node struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	// Draining says that the node takes no work.
	Draining bool `json:"draining"`
	// Tablets counts the buckets that it owns, of all tables.
	Tablets int `json:"tablets" wire:"-"`
}

// Placement names, by id, the nodes that run a table's parts.
type Placement struct {
	Table       string `json:"table"`
	Coordinator string `json:"coordinator"`
	// Owners has one node for each bucket.
	Owners []string `json:"owners"`
}

// Endpoints are the URLs of a server's Iceberg REST catalogs.
type Endpoints struct {
	// Live is read-only, and its tables have every acknowledged write.
	Live string
	// Lake has the committed tables, and takes other engines' commits.
	Lake string
	// NeedsToken says that both need one of the server's tokens.
	NeedsToken bool
	// OnS3 says that an engine needs S3 support, and credentials of its own, to read the tables' files.
	OnS3 bool
}
