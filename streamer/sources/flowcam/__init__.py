"""FlowCam runs, as VisualSpreadsheet writes them."""
