package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) clusterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cluster status|drain",
		Short: "Show a cluster's nodes, or move the work off one",
		Example: `  tarn cluster status --server node1:7420,node2:7420
  tarn cluster drain n2`,
		Args:              takes(0, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			return badCallf("cluster takes status, or drain NODE")
		},
	}
	command.AddCommand(a.clusterStatusCommand(), a.drainCommand())
	return command
}

func (a *app) clusterStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "status",
		Short:             "List the nodes, with their tablets and the tables that they coordinate",
		Example:           "  tarn cluster status --json",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, _ []string) error {
		cluster, err := db.Cluster(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, cluster, func(line func(...any)) { listNodes(cluster, line) })
	})
	return command
}

func listNodes(cluster tarn.Cluster, line func(...any)) {
	coordinated := map[string][]string{}
	for _, t := range cluster.Tables {
		coordinated[t.Coordinator] = append(coordinated[t.Coordinator], t.Table)
	}
	line("Cluster " + cluster.ID)
	line("node", "address", "state", "tablets", "coordinates")
	for _, node := range cluster.Nodes {
		state := "serving"
		if node.Draining {
			state = "draining"
		}
		line(node.ID, node.Address, state, node.Tablets, strings.Join(coordinated[node.ID], ", "))
	}
}

func (a *app) drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move a node's tablets and tables to the others",
		Long: `Move a node's tablets and tables to the others, and wait until those serve them.

The node goes on answering calls. It takes no work until it restarts, or until --undo.`,
		Example: `  tarn cluster drain n2
  tarn cluster drain n2 --undo`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	undo := command.Flags().Bool("undo", false, "let the node take its share again")
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		change := db.DrainNode
		if *undo {
			change = db.UndrainNode
		}
		if err := change(ctx, args[0]); err != nil {
			return err
		} else if *undo {
			a.notef("Node %s takes work again.", args[0])
		} else {
			a.notef("Node %s has no work left, and can be stopped.", args[0])
		}
		return nil
	})
	return command
}
