/*
 * What the wrapper adds under `bulla serve`, where clients connect to the private PostgreSQL and no
 * driver stands between. It tells the service where each statement starts and ends (statements.c),
 * gives clients tables that look like any other (tables.c), and limits what they may do (guard.c).
 * serve/backend.py is the other end.
 */
#ifndef BULLA_SERVE_H
#define BULLA_SERVE_H

#include "wrapper.h"

#include "executor/execdesc.h"

/* module.c */
PlannedStmt *PlanWithDriver(Query *query, const char *text, int options, ParamListInfo bound,
                            List *views);
void StartExecutor(QueryDesc *query, int flags);

/* link.c */
extern void (*before_asking)(void);
bool IsConnected(void);
Message Exchange(StringInfo request, const Questions *questions);
void TellDriver(StringInfo message);
void TellDriverAtOnce(const char *text);

/* statements.c */
bool StartServing(void);
void ExpectStatement(void);

/* settings.c */
void DefineSettings(void);
void DescribeSettings(StringInfo out);

/* tables.c */
void SetTableHooks(void);
List *ReadServedTables(Query *query);

/* guard.c */
void SetGuardHooks(void);
bool IsClient(void);

#endif
