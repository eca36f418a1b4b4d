"""BlueSky's command names, grouped by their effect on the traffic."""

ALIASES = {
    "BANKLIM": "BANK",
    "CREATE": "CRE",
    "DELETE": "DEL",
    "DELROUTE": "DELRTE",
    "DELWP": "DELWPT",
    "DIRECTTO": "DIRECT",
    "DIRTO": "DIRECT",
    "HEADING": "HDG",
    "LOAD": "IC",
    "OPEN": "IC",
    "PCALL": "CALL",
    "SPEED": "SPD",
    "SYNTHETIC": "SYN",
    "TURN": "HDG",
    "WPTYPE": "ADDWPT",
}

_SKIPPED_NAMES_BY_PURPOSE = {
    "display": """
        BOX CIRCLE COL COLOR COLOUR DISP ECHO FILTERALT GROUP INSEDIT LABEL LEGEND LINE LINES ND PAN PLOT POLY POLYALT
        POLYGON POLYLINE POLYLINES PRINT RADARDT NAVDT NAVTYPE ROUTE SCREENSHOT SHOWAPT SHOWPZ SHOWTRAF SHOWWPT SSD
        SWRAD SYMBOL TRAIL TRAILS UNGROUP ZOOM FILTRED FILTAMB FILTCONF FILTTRED FILTTAMB MOVIE GRAB NAVDB
    """,
    "queries": """
        ? AIRPORT AIRWAY AIRWAYS AWY CALC DEBUG DIST DOC GETWIND HELP LISTAC LISTRTE LSVAR MAGDEC MAGDECL MAGVAR
        PERFDATA PERFINFO PERFSTATS POS RUNWAYS VAR
    """,
    "simulation control": """
        ADDNODES CLOSE CONTINUE DATE DT DTMULT END EXIT FF FF_ISOALT FF_SNAP FIXDT FWD HOLD OP PAUSE PLUG-IN PLUG-INS
        PLUGIN PLUGINS Q QUIT REALTIME RT RTF RUN SCEN SCENARIO SEED START STOP TIME
    """,
    "logging": "CRELOG DUMPRTE EXP LOG METRIC METRICS SAVE SAVEIC SECTORCOUNT TRAFLOGDT TRAFRECDT",
    "conflict detection and resolution": """
        ADSB ASAS BGPASAS CDMETHOD DHPZ DTLOOK DTNOLOOK DTREACT DTREACTNO DZONEDH DZONER HRESOFAC HRFAC NORESO
        PREDASAS PRIORULES PZDH PZHEIGHT PZR PZRADIUS RECONACTRTE RESO RESOFACH RESOFACV RESONR RESOOFF RESOZONEDH
        RESOZONER RFACH RFACV RMETHH RMETHV RPZ RSZONEDH RSZONER SWNLRPASAS SWSTOPRESO TREACT TREACTNO ZONEDH ZONER
    """,
    "the timing of climbs and descents, which are rejected anyway": "SWTOC SWTOD",
}
_SKIPPED_NAMES = frozenset(" ".join(_SKIPPED_NAMES_BY_PURPOSE.values()).split())

DIFFERENCES = {
    "AREA": "BlueSky deletes the aircraft that leave this area, but here they complete their routes",
    "NOISE": "BlueSky adds random turbulence, which is not simulated here",
    **dict.fromkeys(("BANK", "ADDWPTMODE"), "Turn settings do not apply, because aircraft turn at once"),
    **dict.fromkeys(("ENG", "PERF"), "Performance settings do not apply, because no performance model limits aircraft"),
    "TAXI": "BlueSky can delete the aircraft below an altitude, but here they complete their routes",
}
"""For each command that is accepted although BlueSky then flies differently, the difference."""

REJECTION_REASONS = {
    **dict.fromkeys(("MCRE", "SYN", "TRAFGEN"), "generates aircraft that the file does not list"),
    "CRECONFS": "places an aircraft relative to another, which is not supported. Use CRE",
    **dict.fromkeys(("CRECMD", "CLRCRECMD"), "is not supported. Give each aircraft its commands"),
    "MOVE": "moves an aircraft instantly, but aircraft in the sector fly continuous routes",
    **dict.fromkeys(
        ("AFTER", "BEFORE", "DELRTE", "DELWPT", "DIRECT", "ADDWAYPOINTS", "ADDAWY", "ADDAIRWAY"),
        "edits a route, which is not supported. List the waypoints with ADDWPT, in route order",
    ),
    **dict.fromkeys(("AT", "ATALT", "ATDIST", "ATSPD"), "depends on an aircraft's progress, which is not supported"),
    **dict.fromkeys(("WINDGFS", "WINDECMWF"), "downloads a wind field. Give the wind with WIND"),
    **dict.fromkeys(("IMPL", "IMPLEMENT", "IMPLEMENTATION"), "replaces one of BlueSky's models with other code"),
    **dict.fromkeys(("IC", "RESET", "BATCH"), "starts another simulation. Put each scenario in its own file"),
    "CASMACHTHR": "changes how speeds are read, which is not supported",
}
"""For each command that changes the traffic in a way that is not modeled, a predicate that says why."""


def is_skipped_command(name: str) -> bool:
    """Return whether a command concerns only the display, logging, the simulation rate or conflict resolution.

    Args:
        name: The command's name, in upper case.
    """
    # Each logger defines a command of its own name, `+` and `-` zoom, and ASA_ is an old prefix of resolver commands.
    return name in _SKIPPED_NAMES or name.endswith("LOG") or not name.strip("+-=") or name.startswith("ASA_")
