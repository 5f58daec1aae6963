-- What was asked for, and how it went. procrastinate's row for it, the ticket, only brings it to a runner.
create table job (
    id integer generated always as identity primary key,
    region text not null, -- A name, since an ingest may create its region.
    kind text not null generated always as (split_part(call ->> 'method', '_', 1)) stored,
    call jsonb not null,
    status text not null default 'queued'
        check (status in ('queued', 'running', 'succeeded', 'partial', 'failed', 'cancelled')),
    ticket bigint unique,
    lease uuid, -- The one attempt that may write to this row.
    attempts integer not null default 0,
    node text,
    error text,
    progress jsonb not null default '[]',
    report jsonb,
    submitted_at timestamptz not null default now(),
    started_at timestamptz,
    finished_at timestamptz
);
create index on job (region, id);

-- Jobs that change a region take turns, in the order of their ids. Localization has a queue of its own, and no turn.
create function issue_ticket(job job) returns bigint language sql as $$
    select (procrastinate_defer_jobs_v1(array[row(
        case when job.kind = 'localize' then 'localize' else 'map' end, 'run', -job.id,
        case when job.kind <> 'localize' then job.region end, null, jsonb_build_object('job', job.id), null
    )::procrastinate_job_to_defer_v1]))[1]
$$;

-- A runner names its machine in this setting.
alter table procrastinate_workers add node text default current_setting('urbanloc.node', true);

create view live_runner as
select id, node from procrastinate_workers where last_heartbeat > now() - interval '20 seconds';

-- Files under `uploads/<id>/` in the store.
create table upload (
    id uuid primary key default gen_random_uuid(),
    created_at timestamptz not null default now()
);

create table schedule (
    region_id integer primary key references region on delete cascade,
    cron text not null,
    time_zone text not null,
    next_run timestamptz not null
);

create view public.jobs as
select
    job.id, job.region, kind, job.status,
    case
        when job.status not in ('queued', 'running') then null
        when not exists (select from live_runner) then 'a runner'
        when job.status = 'running' then null
        when ticket.scheduled_at > now() then 'its next attempt'
        else coalesce((
            select 'job ' || max(other.id) from job other
            where other.region = job.region and 'localize' not in (job.kind, other.kind)
              and (other.status = 'running' or other.status = 'queued' and other.id < job.id)
        ), 'its turn')
    end as waiting_for,
    progress -> -1 ->> 'stage' as stage,
    (progress -> -1 ->> 'done')::bigint as done,
    (progress -> -1 ->> 'total')::bigint as total,
    job.attempts, node, error, submitted_at, started_at, finished_at, progress, report, region.area as geom
from job
left join region on region.name = job.region
left join procrastinate_jobs ticket on ticket.id = job.ticket;

comment on view public.jobs is 'Every job that was submitted with --detach, over HTTP or by a schedule.';
comment on column public.jobs.kind is 'ingest, build, refresh or localize.';
comment on column public.jobs.status is 'queued, running, succeeded, partial, failed or cancelled.';
comment on column public.jobs.waiting_for is 'a runner, if nothing is there to run it; job N; its turn; its next attempt.';
comment on column public.jobs.stage is 'What it was last doing, with how many of its units are done, of a total.';
comment on column public.jobs.node is 'The machine that ran its last attempt.';
comment on column public.jobs.error is 'Why its last attempt failed.';
comment on column public.jobs.progress is 'The stage, done and total of every stage so far.';
comment on column public.jobs.report is 'What it counted, skipped and failed on.';
comment on column public.jobs.geom is 'The region''s area, if it was given one.';
